// x from y for strided depthwise layers, in one launch. A thread has a vector of channels in every phase.
#include "templates/blocks/contraction.h"
#include "templates/blocks/patches.h"
#include "templates/conv/gpu/patch.h"

namespace cj::conv {
namespace {

class Spread {
 public:
  static constexpr std::array knobs{Knob{"lanes", 1, 8}};
  struct Choice {
    int64_t lanes;
  };
  static std::vector<Choice> propose(const Convolution& conv, const Target&) {
    return {{ThreadPatch::most_lanes(conv)}, {1}};
  }

  Spread(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        gpu_(target.gpu),
        vector_(conv, choice.lanes, 1),
        patches_(conv.x, {1, choice.lanes, 1, stride(dim::height), stride(dim::width)}) {}

  const char* objection() const {
    const auto unrolls = [&](int d) { return Bins{conv_.window[d]}.unrolls(true); };
    if (!conv_.is_depthwise() || !unrolls(dim::height) || !unrolls(dim::width) || phases_ == 1 ||
        !conv_.is_accurate(conv_.taps()) || conv_.taps() > most_roundings(conv_.stored))
      return "it needs one channel and one filter in each group, and a small strided window";
    if (const char* reason = vector_.objection()) return reason;
    if (vector_.type.lanes * phases_ > 32) return "the patch does not fit the registers";
    return nullptr;
  }

  void count(const Tally& tally) const {
    const auto [y_loads, y_bytes] = vector_.access(conv_.y, vector_.type.lanes);
    const auto [x_stores, x_bytes] = vector_.access(conv_.x, vector_.type.lanes, stride(dim::width));
    const double taps = real(conv_.taps());
    const gpu::Demand demand{
        .kind = Price::gpu_spread,
        .threads = real(patches_.count()),
        .instructions = 40 +
                        taps * (1 + y_loads / 2 + real(vector_.type.lanes) * gpu::slots(gpu_, vector_.type.scalar)) +
                        real(phases_) * x_stores,
        .cache_bytes = taps * y_bytes / 2 + real(phases_) * x_bytes,
        .memory_bytes = conv_.bytes()};
    gpu::count(tally, demand);
    if (!conv_.is_filter_constant) gpu::count_copy(tally, volume(conv_.w.extents), conv_.stored_bytes(), 32);
  }

  void build(const Context& context) const {
    Builder& builder = context.builder;
    const Tensor w = context.copy_of_filter({1, 2, 3, 4, 0});
    AllBins bins;
    for (int d = first_axis; d < rank; ++d) bins[d] = {.axis = conv_.window[d], .overhangs = true};
    gpu::for_each_item(
        builder, "spread", ir::Phase::run, patches_.count(), {}, [&](const Index& item, const gpu::Team&) {
          patches_.visit(builder, item, [&](const Box& patch) {
            const std::vector<Lanes> targets = vectors_of(patch, dim::channel, vector_.type);
            std::vector<Value> sums(targets.size());
            for (Value& sum : sums) sum = builder.constant(vector_.type, 0);
            const auto add_window = [&](const Box& window, const std::vector<Walk::Use>& uses) {
              const Value y = context.y.load_or(0, vector_.type, {window.origin, dim::channel, vector_.type.lanes});
              for (const auto& [target, tap] : uses)
                builder.accumulate(sums[target], y,
                                   builder.load(vector_.type, w.at({patch.origin[dim::channel]}) + tap * conv_.groups));
            };
            for_each_covering_window(builder, bins, patch, [](int d) { return d != dim::depth; }, add_window);
            for (size_t i = 0; i < sums.size(); ++i) context.result.finish(sums[i], targets[i]);
          });
        });
  }

 private:
  int64_t stride(int d) const { return conv_.window[d].stride; }

  const Convolution& conv_;
  const Gpu& gpu_;
  ThreadPatch vector_;
  gpu::Patchwork patches_;
  int64_t phases_ = stride(dim::height) * stride(dim::width);
};

}  // namespace

constinit const Variant threaded::spread = Variant::of<Spread>("spread");

}  // namespace cj::conv
