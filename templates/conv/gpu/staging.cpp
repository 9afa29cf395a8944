#include "templates/conv/gpu/staging.h"

#include <bit>

#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

/// The channels that one thread writes. An asynchronous copy takes from 4 to 16 bytes.
int64_t run_of(const Convolution& conv) {
  const auto enough = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(conv.channels())));
  return std::clamp<int64_t>(enough, std::max(4 / conv.stored_bytes(), 1), 16 / conv.stored_bytes());
}

}  // namespace

bool may_want_staging(const Convolution& conv) {
  return gpu::run_along(conv.x, dim::channel, run_of(conv)) < run_of(conv) || conv.channels() % run_of(conv) != 0 ||
         (conv.zero != 0 && std::ranges::any_of(conv.window, &Axis::is_padded));
}

const char* objection_to_staging(const Convolution& conv) {
  if (conv.result != Result::y) return "only the input of a forward pass is staged";
  const double elements = volume(conv.reach(conv.y.extents)) / real(conv.filters()) * real(conv.channels());
  return elements > 8 * volume(conv.x.extents) + 0x1p16 ? "the padding takes too much memory" : nullptr;
}

Convolution on_staged_input(const Convolution& conv) {
  Convolution staged = conv;
  staged.w.extents[dim::channel] = round_up(conv.channels(), run_of(conv));
  Extents extents = conv.reach(conv.y.extents);
  extents[dim::channel] = conv.groups * staged.channels();
  staged.x = dense_layout(extents, channels_last);
  for (int d = first_axis; d < rank; ++d) {
    staged.window[d].input = extents[d];
    staged.window[d].pad = 0;
  }
  return staged;
}

void count_staging(const Tally& tally, const Convolution& conv, const Convolution& staged) {
  const double run = real(run_of(conv)), bytes = run * conv.stored_bytes(), threads = volume(staged.x.extents) / run;
  gpu::count(tally,
             {.kind = Price::gpu_copy,
              .threads = threads,
              .instructions = 30 + 3 * run,
              .cache_bytes = bytes + gpu::sector_bytes(bytes, real(staged.x.strides[dim::width] * conv.stored_bytes())),
              .memory_bytes = 2 * threads * bytes});
}

Tensor stage_input(const Context& context, const Convolution& staged) {
  Builder& builder = context.builder;
  const Convolution& conv = context.conv;
  const Tensor copy{&builder, builder.scratch("staged", conv.stored, staged.x.span()), staged.x};
  const Type type{ir::arithmetic_of(conv.stored), static_cast<int>(run_of(conv))};
  // Neighbouring threads read neighbours.
  const gpu::Patchwork vectors(
      dense_layout(staged.x.extents, conv.x.step(dim::channel) == 1 ? channels_last : channels_first),
      Box().with(dim::channel, {0, type.lanes}).extents);
  gpu::for_each_item(builder, "stage", ir::Phase::run, vectors.count(), {}, [&](const Index& item, const gpu::Team&) {
    const Point to = vectors.origin(builder, item);
    const auto [group, channel] = gpu::divided(builder, to[dim::channel], staged.channels());
    Point from = to;
    from[dim::channel] = group * conv.channels() + channel;
    for (int d = first_axis; d < rank; ++d) from[d] = to[d] - conv.window[d].pad;
    const auto move = [&](int64_t count) {
      const Value read = context.x.load_or(real(conv.zero), type, {from, dim::channel, count});
      std::vector<int> picks(type.lanes);
      for (int lane = 0; lane < type.lanes; ++lane) picks[lane] = lane < count ? lane : type.lanes;
      copy.store(builder.shuffle(read, like(read, 0), std::move(picks)), {to, dim::channel, type.lanes});
    };
    builder.guard(
        channel, {.max = conv.channels() - type.lanes}, [&] { move(type.lanes); },
        [&] { move(conv.channels() % type.lanes); });
  });
  return copy;
}

}  // namespace cj::conv
