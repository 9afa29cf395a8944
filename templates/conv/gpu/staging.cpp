#include "templates/conv/gpu/staging.h"

#include <bit>
#include <numeric>

#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

/// The channels that one thread writes. An asynchronous copy takes from 4 to 16 bytes.
int64_t run_of(int64_t channels, ir::Scalar scalar) {
  const auto enough = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(channels)));
  return std::clamp<int64_t>(enough, std::max(4 / ir::bytes_of(scalar), 1), 16 / ir::bytes_of(scalar));
}

bool has_whole_runs(const Layout& layout, int64_t channels, ir::Scalar scalar) {
  const int64_t run = run_of(channels, scalar);
  return gpu::run_along(layout, dim::channel, run) == run && channels % run == 0;
}

bool stages_y(const Convolution& conv) {
  return conv.result == Result::w && !has_whole_runs(conv.y, conv.y.extents[dim::channel], conv.stored);
}

/// One tensor's way into its copy. A thread moves a run of channels of a few pixels, and transposes them if need be.
struct Staging {
  static Staging of_y(const Convolution& conv) { return {conv.y, pointwise_window(conv.y.extents), 1, conv.stored, 0}; }
  static Staging of_x(const Convolution& conv) { return {conv.x, conv.window, conv.groups, conv.stored, conv.zero}; }

  Staging(const Layout& source, const Window& given, int64_t groups, ir::Scalar scalar, int64_t zero)
      : from(source),
        window(given),
        scalar(scalar),
        zero(zero),
        channels(from.extents[dim::channel] / groups),
        run(run_of(channels, scalar)) {
    Extents extents = from.extents;
    extents[dim::channel] = groups * round_up(channels, run);
    for (int d = first_axis; d < rank; ++d) {
      Axis& axis = window[d];
      if (axis.kernel == 1 && !axis.is_padded()) {
        slice(from, d, axis.stride, axis.output);
        axis = {.input = axis.output, .output = axis.output};
      } else if (zero != 0 || channels < 16 / ir::bytes_of(scalar)) {
        pads[d] = std::exchange(axis.pad, 0);
        axis.input = axis.reach(axis.output);
      }
      extents[d] = axis.input;
    }
    to = dense_layout(extents, channels_last);
  }

  void count(const Tally& tally) const {
    const int64_t pixels = in_rows().pixels();
    const double bytes = real(pixels * run * ir::bytes_of(scalar)), threads = volume(to.extents) / real(pixels * run);
    const double read =
        from.step(dim::channel) == 1
            ? bytes
            : real(run) * gpu::sector_bytes(bytes / real(run), real(from.step(dim::width) * ir::bytes_of(scalar)));
    gpu::count(tally, {.kind = Price::gpu_copy,
                       .threads = threads,
                       .instructions = real(30 + (2 + pixels) * run),
                       .cache_bytes = bytes + read,
                       .memory_bytes = 2 * threads * bytes});
  }

  Address write(Builder& builder, const Address& source) const {
    const Address copy = builder.scratch("staged", scalar, to.span());
    const Staging rows = in_rows();
    rows.write({&builder, source, rows.from}, {&builder, copy, rows.to});
    return copy;
  }

  Layout from, to;
  Window window;  // on the copy
  Extents pads{};
  ir::Scalar scalar;
  int64_t zero, channels, run;

 private:
  bool keeps_pixels() const {
    return pads == Extents{} &&
           std::ranges::equal(std::span(from.extents).subspan(first_axis), std::span(to.extents).subspan(first_axis));
  }
  /// With the longest rows that both layouts have.
  Staging in_rows() const {
    Staging rows = *this;
    if (!keeps_pixels()) return rows;
    rows.from.extents = joined_rows(from.extents, {&from, &to});
    rows.to.extents = joined_rows(to.extents, {&from, &to});
    return rows;
  }
  int64_t pixels() const {
    return keeps_pixels() ? gpu::run_along(from, dim::width, std::min(gpu::most_lanes(scalar), 64 / run)) : 1;
  }

  /// Runs of `count` channels and zeros after them, for each pixel.
  std::vector<Value> read(const Tensor& source, const Point& first, int64_t count) const {
    Builder& builder = *source.builder;
    const auto width = static_cast<int>(pixels());
    const Type type{ir::arithmetic_of(scalar), width > 1 ? width : static_cast<int>(run)};
    std::vector<Value> rows;
    if (width == 1) rows.push_back(source.load_or(real(zero), type, {first, dim::channel, count}));
    for (int64_t i = 0; width > 1 && i < run; ++i)
      rows.push_back(source.load(type, {moved(first, dim::channel, std::min(i, count - 1)), dim::width, width}));
    for (size_t i = 0; i + 1 < rows.size(); i += 2) {
      std::vector<int> both(2 * static_cast<size_t>(rows[i].type.lanes));
      std::iota(both.begin(), both.end(), 0);
      rows.push_back(builder.shuffle(rows[i], rows[i + 1], std::move(both)));
    }
    const Value all = rows.back(), zeros = like(all, 0);
    std::vector<Value> runs;
    for (int pixel = 0; pixel < width; ++pixel) {
      std::vector<int> picks(run);
      for (int lane = 0; lane < run; ++lane) picks[lane] = lane < count ? lane * width + pixel : all.type.lanes;
      runs.push_back(builder.shuffle(all, zeros, std::move(picks)));
    }
    return runs;
  }

  void write(const Tensor& source, const Tensor& copy) const {
    Builder& builder = *source.builder;
    // A warp reads and writes whole sectors, whichever way the source runs.
    const auto [batch, copied_channels, depth, height, width] = to.extents;
    const int64_t runs = copied_channels / run,
                  across = from.step(dim::channel) == 1 ? runs : std::gcd<int64_t>(runs, 4);
    const std::array radices{batch, runs / across, depth, height, width / pixels(), across};
    const int64_t items = to.span() / run / pixels();
    gpu::for_each_item(builder, "stage", ir::Phase::run, items, {}, [&](const Index& item, const gpu::Team&) {
      const auto digits = gpu::digits_of(builder, item, radices);
      const Point place{digits[0], (digits[1] * across + digits[5]) * run, digits[2], digits[3], digits[4] * pixels()};
      const auto [group, channel] = gpu::divided(builder, place[dim::channel], round_up(channels, run));
      Point first = place;
      first[dim::channel] = group * channels + channel;
      for (int d = first_axis; d < rank; ++d) first[d] = place[d] - pads[d];
      const auto move = [&](int64_t count) {
        for (int64_t pixel = 0; const Value& value : read(source, first, count))
          copy.store(value, {moved(place, dim::width, pixel++), dim::channel, run});
      };
      builder.guard(
          channel, {.max = channels - run}, [&] { move(run); },
          [&] {
            if (channels % run != 0) move(channels % run);
          });
    });
  }
};

}  // namespace

bool may_want_staging(const Convolution& conv) {
  return !has_whole_runs(conv.x, conv.channels(), conv.stored) || stages_y(conv) ||
         (conv.zero != 0 && std::ranges::any_of(conv.window, &Axis::is_padded));
}

const char* objection_to_staging(const Convolution& conv) {
  if (conv.prologue) return "an input with a prologue is mapped before it is staged";
  const double elements = volume(conv.reach(conv.y.extents)) / real(conv.filters()) * real(conv.channels());
  return elements > 8 * volume(conv.x.extents) + 0x1p16 ? "the padding takes too much memory" : nullptr;
}

Convolution on_staged_inputs(const Convolution& conv) {
  const Staging x = Staging::of_x(conv);
  Convolution staged = conv;
  staged.x = x.to;
  staged.window = x.window;
  staged.w.extents[dim::channel] = x.to.extents[dim::channel] / conv.groups;
  if (stages_y(conv)) staged.y = {conv.y.extents, Staging::of_y(conv).to.strides};
  return staged;
}

void count_staging(const Tally& tally, const Convolution& conv) {
  Staging::of_x(conv).count(tally);
  if (stages_y(conv)) Staging::of_y(conv).count(tally);
}

Context stage_inputs(const Context& context, const Convolution& staged) {
  const Convolution& conv = context.conv;
  Builder& builder = context.builder;
  const Address x = Staging::of_x(conv).write(builder, context.x.base);
  const Address y = stages_y(conv) ? Staging::of_y(conv).write(builder, context.y.base) : context.y.base;
  return {builder,        context.target,          staged, {&builder, x, staged.x}, context.w, {&builder, y, staged.y},
          context.result, context.packed_argument, {}};
}

}  // namespace cj::conv
