// w straight from memory. A team has some taps of a vector of filters, and sums them over its part of the pixels.
#include "templates/conv/gpu/patch.h"

namespace cj::conv {
namespace {

class Lanewise {
 public:
  static constexpr std::array knobs{Knob{"lanes", 1, 8},
                                    Knob{"pixels", 1, 8},
                                    Knob{"down", 1, 8},
                                    Knob{"across", 1, 16},
                                    Knob{"team", 1, gpu::task_threads},
                                    Knob{"parts", 1, 1 << 20}};
  struct Choice {
    int64_t lanes, pixels;
    int64_t down, across;  // taps whose sums are in registers
    int64_t team;
    int64_t parts;  // of the pixels, whose sums a second stage adds in order
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const bool is_planar = conv.y.fastest(conv.y.extents) != dim::channel;
    const int64_t lanes = is_planar ? 1 : std::min<int64_t>(ThreadPatch::most_lanes(conv), 4);
    const int64_t across = balanced_size(conv.w.extents[dim::width], 8);
    const int64_t down = balanced_size(conv.w.extents[dim::height], std::clamp<int64_t>(40 / (lanes * across), 1, 8));
    std::vector<Choice> choices;
    for (const int64_t pixels : {1, 4}) {
      for (const int64_t team : {8, 32, is_planar || conv.y.extents[dim::channel] < 8 ? 256 : 32}) {
        Choice choice{lanes, pixels, down, across, team, 1};
        const double threads = Lanewise(conv, target, choice).teams() * real(team);
        const int64_t least = ceil_divide(conv.pixels(), team << 12),
                      most = std::max(least, conv.pixels() / (4 * team * pixels));
        for (const double waves : {0.0, 0.25, 1.0}) {
          const auto filling =
              static_cast<int64_t>(waves * real(target.gpu.multiprocessors * target.gpu.threads) / threads);
          choice.parts = std::min<int64_t>(std::clamp(filling, least, most), 1 << 20);
          choices.push_back(choice);
        }
      }
    }
    return choices;
  }

  Lanewise(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        gpu_(target.gpu),
        choice_(choice),
        patch_(conv, choice.lanes, choice.pixels),
        layout_(dense_layout(conv.w.extents, {1, 2, 3, 4, 0})),
        tiles_(layout_, {choice.lanes, 1, 1, choice.down, choice.across}),
        pixels_(pixel_layout(conv), Box().with(patch_.shared, {0, patch_.pixels}).extents),
        rounds_(ceil_divide(pixels_.count(), choice.parts * choice.team)) {}

  const char* objection() const {
    if (const char* reason = patch_.objection()) return reason;
    if (!is_power_of_two(choice_.team)) return "a team is a power of two";
    if (registers() > 128) return "the sums do not fit the registers";
    if (!conv_.is_accurate(rounds_ * patch_.pixels + choice_.parts)) return "a sum is too long to be accurate";
    if (part_bytes() > 0x1p29) return "the parts take too much memory";
    return nullptr;
  }

  void count(const Tally& tally) const {
    const int64_t taps = choice_.down * choice_.across;
    const int64_t shared_taps = patch_.shared == dim::width ? choice_.across : choice_.down;
    const double inputs = real(taps / shared_taps) * patch_.inputs(shared_taps), pixels = real(patch_.pixels);
    const auto [x_loads, x_bytes] = patch_.x_access();
    const auto [y_loads, y_bytes] = patch_.access(conv_.y, choice_.lanes);
    const double round =
        20 + inputs * x_loads + pixels * (y_loads + real(taps * choice_.lanes) * gpu::slots(gpu_, patch_.type.scalar));
    const gpu::Demand demand{
        .kind = Price::gpu_lanewise,
        .threads = teams() * real(choice_.team),
        .instructions = 60 + real(rounds_) * round + real(taps) * (10 + 3 * std::log2(real(choice_.team))),
        .waits = 1 + real(rounds_),
        .cache_bytes = real(rounds_) * (inputs * x_bytes / 2 + pixels * y_bytes),
        .registers = 40 + registers(),
        .memory_bytes = conv_.bytes() + part_bytes()};
    gpu::count(tally, demand);
    if (choice_.parts > 1) gpu::count_copy(tally, part_bytes() / 16, 8, 8);
  }

  void build(const Context& context) const {
    Builder& builder = context.builder;
    const int64_t parts = choice_.parts, part_step = layout_.span();
    const Tensor partial{
        &builder, parts == 1 ? Address{} : builder.scratch("parts", patch_.type.scalar, parts * part_step), layout_};
    const auto finish = [&](Value sum, const Lanes& lanes) { context.result.finish(sum, lanes); };
    const gpu::Team::Shape shape{choice_.team, patch_.fastest != dim::channel};
    gpu::for_each_item(builder, "lanewise", ir::Phase::run, parts * tiles_.count(), shape,
                       [&](const Index& item, const gpu::Team& team) {
                         const auto place = gpu::digits_of(builder, item, std::array{parts, tiles_.count()});
                         // Every tile is whole, so that all teams take one path to the barriers. Taps past the last are
                         // dropped.
                         const Point first = tiles_.origin(builder, place[1]);
                         const std::vector<Value> sums = sum_part(context, first, place[0], team.member);
                         team.add_up(sums);
                         team.lead([&] {
                           for (int64_t i = 0; i < std::ssize(sums); ++i) {
                             const Lanes lanes{
                                 moved(moved(first, dim::height, i / choice_.across), dim::width, i % choice_.across),
                                 dim::batch, choice_.lanes};
                             builder.guard(partial.covers(lanes.first), [&] {
                               parts == 1 ? finish(sums[i], lanes)
                                          : builder.store(sums[i], partial.at(lanes.first) + place[0] * part_step);
                             });
                           }
                         });
                       });
    if (parts > 1) gpu::add_parts(partial, patch_.type.scalar, parts, part_step, 1, finish);
  }

 private:
  static Layout pixel_layout(const Convolution& conv) {
    Layout layout = conv.y;
    layout.extents[dim::channel] = 1;
    return layout;
  }
  int64_t registers() const {
    return choice_.lanes * ir::bytes_of(patch_.type.scalar) / 4 * (choice_.down * choice_.across + patch_.pixels);
  }
  double part_bytes() const {
    return choice_.parts == 1 ? 0 : real(choice_.parts) * volume(conv_.w.extents) * ir::bytes_of(patch_.type.scalar);
  }
  double teams() const { return real(choice_.parts) * real(tiles_.count()); }

  std::vector<Value> sum_part(const Context& context, const Point& first, const Index& part,
                              const Index& member) const {
    Builder& builder = context.builder;
    std::vector<Value> sums(choice_.down * choice_.across);
    for (Value& sum : sums) sum = builder.constant(patch_.type, 0);
    builder.loop(rounds_, [&](const Index& round) {
      const Index number = (part * rounds_ + round) * choice_.team + member;
      builder.guard(number, {.max = pixels_.count() - 1}, [&] {
        pixels_.visit(builder, builder.min(number, pixels_.count() - 1), [&](const Box& box) {
          add_products(context, first, box.with(dim::channel, {first[dim::batch], choice_.lanes}), sums);
        });
      });
    });
    return sums;
  }

  void add_products(const Context& context, const Point& first, const Box& box, const std::vector<Value>& sums) const {
    std::vector<Value> y(box.extents[patch_.shared]);
    for (int64_t i = 0; i < std::ssize(y); ++i)
      y[i] = context.y.load(patch_.type, {moved(box.origin, patch_.shared, i), dim::channel, choice_.lanes});
    const bool shares_rows = patch_.shared == dim::width;
    for (int64_t fixed = 0; fixed < (shares_rows ? choice_.down : choice_.across); ++fixed) {
      patch_.for_each_input(
          context, box, moved(first, patch_.other, fixed), shares_rows ? choice_.across : choice_.down,
          [&](Value x, const SharedInput::Use& use) {
            context.builder.accumulate(
                sums[shares_rows ? fixed * choice_.across + use.tap : use.tap * choice_.across + fixed], x,
                y[use.output]);
          });
    }
  }

  const Convolution& conv_;
  const Gpu& gpu_;
  Choice choice_;
  ThreadPatch patch_;
  Layout layout_;  // of a part
  gpu::Patchwork tiles_, pixels_;
  int64_t rounds_;
};

}  // namespace

constinit const Variant threaded::lanewise = Variant::of<Lanewise>("lanewise");

}  // namespace cj::conv
