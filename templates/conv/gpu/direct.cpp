// y straight from memory, for depthwise layers and others with too few channels or filters to fill a tile.
#include "templates/blocks/contraction.h"
#include "templates/conv/gpu/patch.h"

namespace cj::conv {
namespace {

class Direct {
 public:
  static constexpr std::array knobs{Knob{"lanes", 1, 8}, Knob{"pixels", 1, 8}, Knob{"packed", 0, 1}};
  struct Choice {
    int64_t lanes, pixels;
    int64_t packed;  // the filter is first copied so that its vectors are contiguous
  };
  static std::vector<Choice> propose(const Convolution& conv, const Target&) {
    std::vector<Choice> choices;
    for (const int64_t pixels : {1, 2, 4}) {
      for (const int64_t packed : {0, 1})
        choices.insert(choices.end(), {{1, pixels, packed}, {ThreadPatch::most_lanes(conv), pixels, packed}});
    }
    return choices;
  }

  Direct(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        gpu_(target.gpu),
        is_packed_(choice.packed != 0),
        patch_(conv, choice.lanes, choice.pixels),
        patches_(conv.y, Box().with(dim::channel, {0, choice.lanes}).with(patch_.shared, {0, patch_.pixels}).extents) {}

  const char* objection() const {
    if (const char* reason = patch_.objection()) return reason;
    if (conv_.is_filter_constant && !is_packed_) return "a constant filter is packed";
    if (!conv_.is_accurate(conv_.channels() * conv_.taps())) return "a sum is too long to be accurate";
    return nullptr;
  }

  void count(const Tally& tally) const {
    const int64_t lanes = patch_.type.lanes, kernel = conv_.window[patch_.shared].kernel;
    const double weights = real(conv_.channels()) * real(conv_.taps()),
                 inputs = weights / real(kernel) * patch_.inputs(kernel);
    const double bytes = conv_.stored_bytes(), pixels = real(patch_.pixels);
    const double w_loads = is_packed_ || conv_.w.step(dim::batch) == 1 ? 1 : real(lanes);
    // A load for which each thread has a line of its own holds up the cache for as long as 32 that are whole.
    const bool is_scattered = patch_.fastest == dim::channel && !is_packed_ && conv_.w.step(dim::batch) > 1;
    const double w_bytes = is_scattered                     ? 128 * w_loads
                           : patch_.fastest == dim::channel ? real(lanes) * bytes / 2
                                                            : w_loads / 2;
    const auto [x_loads, x_bytes] = patch_.x_access();
    const auto [y_stores, y_bytes] = patch_.access(conv_.y, lanes);
    const gpu::Demand demand{
        .kind = Price::gpu_direct,
        .threads = real(patches_.count()),
        .instructions = 40 + weights * (w_loads + pixels * real(lanes) * gpu::slots(gpu_, patch_.type.scalar)) +
                        inputs * (x_loads + conv_.prologue.instructions(conv_.is_depthwise() ? lanes : 1)) +
                        pixels * y_stores,
        .waits = 1 + weights / real(unrolls() ? conv_.taps() : std::min(kernel, most_taps)) / 2,
        .cache_bytes = inputs * x_bytes / 2 + weights * w_bytes + pixels * y_bytes,
        .registers = 32 + 3 * lanes * patch_.pixels,
        .memory_bytes = conv_.bytes()};
    gpu::count(tally, demand);
    if (is_packed_ && !conv_.is_filter_constant)
      gpu::count_copy(tally, volume(conv_.w.extents), conv_.stored_bytes(), 32);
  }

  void build(const Context& context) const {
    Builder& builder = context.builder;
    const std::optional<Tensor> packed =
        is_packed_ ? std::optional(context.copy_of_filter({1, 2, 3, 4, 0})) : std::nullopt;
    gpu::for_each_item(
        builder, "direct", ir::Phase::run, patches_.count(), {}, [&](const Index& item, const gpu::Team&) {
          patches_.visit(builder, item, [&](const Box& box) {
            std::vector<Value> sums(box.extents[patch_.shared]);
            for (Value& sum : sums) sum = builder.constant(patch_.type, 0);
            const Tensor w =
                packed ? *packed : context.filters_of(builder.divide(box.origin[dim::channel], conv_.filters()));
            for_each_taps(sums, box.origin[dim::channel],
                          [&](const Point& first, int64_t taps) { add_products(context, w, box, first, taps, sums); });
            for (int64_t i = 0; i < std::ssize(sums); ++i)
              context.result.finish(sums[i], {moved(box.origin, patch_.shared, i), dim::channel, patch_.type.lanes});
          });
        });
  }

 private:
  static constexpr int64_t most_taps = 8;  // along the shared axis, whose weights are in registers at once

  bool unrolls() const { return conv_.taps() <= 9; }

  void for_each_taps(const std::vector<Value>& sums, const Index& filter,
                     const std::function<void(const Point&, int64_t)>& body) const {
    Builder& builder = *sums.front().builder;
    const Extents& w = conv_.w.extents;
    const auto loop = [&](int d, int64_t terms_per_step, bool unroll, const Builder::IndexedBody& step) {
      const auto add = [&](const Span& part) {
        repeat(builder, part.size, unroll, [&](const Index& i) { step(part.begin + i); });
      };
      add_in_parts(sums, w[d], terms_per_step, add, Totals::in_registers);
    };
    loop(dim::channel, conv_.taps(), false, [&](const Index& channel) {
      loop(dim::depth, w[dim::height] * w[dim::width], false, [&](const Index& plane) {
        loop(patch_.other, w[patch_.shared], unrolls(), [&](const Index& fixed) {
          const auto add = [&](const Span& part) {
            even_tiles(builder, part, most_taps, [&](const Span& taps) {
              body(moved(moved({filter, channel, plane}, patch_.other, fixed), patch_.shared, taps.begin), taps.size);
            });
          };
          add_in_parts(sums, w[patch_.shared], 1, add, Totals::in_registers);
        });
      });
    });
  }

  void add_products(const Context& context, const Tensor& w, const Box& box, const Point& first, int64_t taps,
                    const std::vector<Value>& sums) const {
    std::vector<Value> weights(taps);
    for (int64_t i = 0; i < taps; ++i) {
      Point point = moved(first, patch_.shared, i);
      for (int d = first_axis; d < rank; ++d) point[d] = conv_.tap(d, point[d]);
      weights[i] = w.load(patch_.type, {point, dim::batch, patch_.type.lanes});
    }
    patch_.for_each_input(context, box, first, taps, [&](Value x, const SharedInput::Use& use) {
      context.builder.accumulate(sums[use.output], x, weights[use.tap]);
    });
  }

  const Convolution& conv_;
  const Gpu& gpu_;
  bool is_packed_;
  ThreadPatch patch_;
  gpu::Patchwork patches_;
};

}  // namespace

constinit const Variant threaded::direct = Variant::of<Direct>("direct");

}  // namespace cj::conv
