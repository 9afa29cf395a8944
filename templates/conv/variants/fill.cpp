// A convolution of no channels: a phase of a gradient that no tap reaches.
#include "templates/conv/context.h"
#include "templates/gpu/cost.h"
#include "templates/operator/sweep.h"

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

  void count(const Tally& tally) const {
    target_.is_gpu()
        ? gpu::count_copy(tally, volume(conv_.y.extents), conv_.stored_bytes(), 0)
        : count_copy(tally.times(1 / real(target_.threads)), conv_.scalar, conv_.y, conv_.y.extents, conv_.y);
  }

  void build(const Context& context) const {
    Sweep{context.builder, target_, conv_.scalar, choice_.elements}.map(
        "fill", conv_.y,
        [&](Type type, const Lanes& lanes) { context.result.finish(context.builder.constant(type, 0), lanes); });
  }

 private:
  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
};

}  // namespace

constinit const Variant fill = Variant::of<Fill>("fill");

}  // namespace cj::conv
