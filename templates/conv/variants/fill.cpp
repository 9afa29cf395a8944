// A convolution of no channels: a phase of a gradient that no tap reaches.
#include "templates/blocks/copy.h"
#include "templates/conv/output.h"
#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

class Fill {
 public:
  static constexpr std::array knobs{Knob{"elements"}};
  struct Choice {
    int64_t elements;  // in a box
  };
  static std::vector<Choice> propose(const Convolution&, const Target&) { return {{1 << 14}}; }

  Fill(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv), target_(target), choice_(choice) {}

  Estimate estimate() const {
    if (target_.is_gpu()) return {gpu::copy_cycles(target_.gpu, volume(conv_.y.extents), conv_.stored_bytes(), 0)};
    return {copy_cycles(target_, conv_.scalar, conv_.y, conv_.y.extents, conv_.y) / real(target_.threads)};
  }

  void build(const Site& site) const {
    if (target_.is_gpu()) {
      return gpu::for_each_vector(
          site.builder, "fill", ir::Phase::run, conv_.y, 16 / conv_.stored_bytes(), [&](const Lanes& lanes) {
            finish(site, site.builder.constant({conv_.scalar, static_cast<int>(lanes.count)}, 0), lanes);
          });
    }
    const Grid grid =
        grid_of(conv_.y.extents, compact_box(conv_.y, {1, 1, 1, 1, 1}, choice_.elements), target_.threads);
    site.builder.stage("fill", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      grid.for_each_box(site.builder, task, [&](const Grid::Spans& at) {
        for_each_vector(site.builder, target_, conv_.scalar, conv_.y, Box(at[0], at[1], at[2], at[3], at[4]),
                        [&](Type type, const Lanes& lanes) { finish(site, site.builder.constant(type, 0), lanes); });
      });
    });
  }

 private:
  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
};

}  // namespace

constinit const Variant fill = Variant::of<Fill>("fill");

}  // namespace cj::conv
