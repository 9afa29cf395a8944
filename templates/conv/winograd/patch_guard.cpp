#include "templates/conv/winograd/patch_guard.h"

#include <numeric>

#include "compiler/ir/math.h"
#include "templates/blocks/contraction.h"
#include "templates/conv/winograd/safe_range.h"

namespace cj::conv {
namespace {

enum Verdict { sound, suspect, perhaps_zeros };

/// How many times the weighted squares of a patch may exceed those of a window. The error of a sum over the channels
/// is largest where x is in line with the filter, and then grows with the root of their number. The factor keeps the
/// worst error that was found on such inputs near 0.8 of the bound. Adding the pieces may round the same way each time.
double widest_ratio(const Patches& patches) {
  const Convolution& conv = patches.conv();
  const double roundings = 1.3 * std::sqrt(real(std::min(conv.channels(), most_terms_in_part(conv.scalar))) + 30) +
                           real(patches.pieces() - 1);
  return std::pow(real(most_roundings(conv.scalar)) / roundings, 2);
}

}  // namespace

void PatchGuard::count(const Tally& tally, const Source& source, const Patches& patches, const Extents& box) {
  const Convolution& conv = patches.conv();
  const Tally pixel = tally.times(volume(patches.reach(box)) / real(box[dim::channel]));
  const double vectors =
      real(ceil_divide(conv.channels(), vector_for(tally.target(), conv.scalar, conv.channels()).lanes));
  pixel.add(source.is_staged() ? Price::guard_staged_vector : Price::guard_vector, vectors);
  if (!source.is_staged()) pixel.add(Price::guard_pixel);
  tally.add(Price::guard_patch, real(patches.count(box) * patches.pieces()));
}

bool PatchGuard::is_tolerant(const Patches& patches) {
  double ratio = 1;
  for (const int d : {dim::height, dim::width}) {
    const Algorithm& algorithm = *patches[d].algorithm;
    // At an edge, half of a window is padding.
    ratio *= std::reduce(algorithm.input_gains.begin(), algorithm.input_gains.end()) * real(patches[d].pieces) *
             std::ranges::max(algorithm.output_gains) / real(ceil_divide(patches.conv().window[d].kernel, 2));
  }
  return ratio < widest_ratio(patches);
}

PatchGuard::PatchGuard(const Context& context, const Patches& patches, const Extents& largest_box)
    : context_(context),
      builder_(context.builder),
      patches_(patches),
      reach_(patches.reach(largest_box)),
      channels_(vector_for(context.target, context.conv.scalar, largest_box[dim::channel])),
      row_(vector_for(context.target, context.conv.scalar, reach_[dim::width])),
      one_{context.conv.scalar, 1},
      pitch_(round_up(reach_[dim::width], std::max(channels_.lanes, row_.lanes))) {
  // The last vector of the last row is read from each tap of the window on.
  const int64_t squares = reach_[dim::depth] * reach_[dim::height] * pitch_ + round_up(reach_[dim::width], row_.lanes);
  pixels_ = builder_.task_scratch(
      "guard", one_.scalar, channels_.lanes * channels_.lanes + 2 * pitch_ + squares + patches.count(largest_box) + 2);
  columns_ = pixels_ + channels_.lanes * channels_.lanes;
  windows_ = columns_ + pitch_;
  squares_ = windows_ + pitch_;
  poison_ = squares_ + squares;
  counts_ = poison_ + 1;
  tiles(builder_, {0, squares}, row_.lanes,
        [&](const Span& part) { builder_.store(builder_.constant(row_, 0), squares_ + part.begin, part.size); });
  builder_.store(builder_.constant(one_, 0), counts_);
}

Address PatchGuard::squares_at(const Index& plane, const Index& row, const Index& column) const {
  return squares_ + (plane * reach_[dim::height] + row) * pitch_ + column;
}

Index PatchGuard::suspects(const Index& first, const Index& last) const {
  const auto before = [&](const Index& patch) {
    return patch == 0 ? Index() : builder_.fetch_trusted(counts_ + patch, {0, builder_.range(patch).max});
  };
  const Index earlier = before(first);
  return before(last + 1) - earlier;
}

void PatchGuard::suspect_all(const Box& box) const {
  builder_.store(builder_.constant(one_, 0), poison_);
  builder_.loop(1, patches_.count(box.extents) + 1,
                [&](const Index& patch) { builder_.store(builder_.number(one_, patch), counts_ + patch); });
}

void PatchGuard::judge(const InputTransform& transform, const Box& box) const {
  const int64_t rows = patches_[dim::height].count(box.extents[dim::height]),
                columns = patches_[dim::width].count(box.extents[dim::width]);
  transform(box, [&](const Tensor& x, const Box& part) { add_squares(x, part, transform.source.is_staged()); });
  const Value count = builder_.constant(one_, 0), finite = builder_.constant(one_, 0);
  builder_.loop(box.extents[dim::depth], [&](const Index& plane) {
    builder_.loop(rows, [&](const Index& row) {
      sum_windows(box, plane, row);
      builder_.loop(columns, [&](const Index& column) {
        const Index patch = (plane * rows + row) * columns + column;
        Value own, norm;
        std::tie(own, norm) = verdict(box, column);
        builder_.store(own, counts_ + patch + 1);
        builder_.guard(builder_.fetch_trusted(counts_ + patch + 1, {sound, perhaps_zeros}), {.min = perhaps_zeros},
                       [&] { builder_.assign(own, is_nonzero(transform.spectrum, box, patch)); });
        builder_.assign(finite, select_less(norm, like(norm, INFINITY), finite + own, finite));
        builder_.assign(count, count + own);
        builder_.store(count, counts_ + patch + 1);
      });
    });
  });
  builder_.store(select_equal(finite, like(finite, 0), like(finite, NAN), like(finite, 0)), poison_);
  // For the next box.
  builder_.loop(patches_.reach(box.extents)[dim::depth] * reach_[dim::height] * pitch_ / row_.lanes,
                [&](const Index& i) { builder_.store(builder_.constant(row_, 0), squares_ + i * row_.lanes); });
}

Value PatchGuard::squares_of_pixel(const Address& pixel, int64_t channels) const {
  constexpr int64_t unrolled = 4;
  const Value sum = builder_.constant(channels_, 0);
  tiles(builder_, {0, channels}, unrolled * channels_.lanes, [&](const Span& run) {
    for (int64_t i = 0; i < run.size; i += channels_.lanes) {
      const Value x = builder_.load(channels_, pixel + run.begin + i, std::min<int64_t>(channels_.lanes, run.size - i));
      builder_.accumulate(sum, x, x);
    }
  });
  return sum;
}

void PatchGuard::add_squares(const Tensor& x, const Box& part, bool has_padding) const {
  const Axis &deep = context_.conv.window[dim::depth], &down = context_.conv.window[dim::height],
             &across = context_.conv.window[dim::width];
  const Extents reach = patches_.reach(part.extents);
  const int64_t channels = part.extents[dim::channel];
  builder_.loop(reach[dim::depth], [&](const Index& plane) {
    builder_.loop(reach[dim::height], [&](const Index& row) {
      Point first = part.origin;
      first[dim::depth] = deep.position(part.origin[dim::depth], 0) + plane;
      first[dim::height] = down.position(part.origin[dim::height], 0) + row;
      first[dim::width] = across.position(part.origin[dim::width], 0);
      const auto add_pixels = [&](const Span& columns) {
        const auto pixel = [&](const Index& i) { return moved(first, dim::width, columns.begin + i); };
        builder_.loop(has_padding ? 0 : columns.size, [&](const Index& i) {
          const Address own = pixels_ + i * channels_.lanes;
          builder_.guard(
              pixel(i)[dim::width], across.inside(),
              [&] { builder_.store(squares_of_pixel(x.at(pixel(i)), channels), own); },
              [&] { builder_.store(builder_.constant(channels_, 0), own); });
        });
        const Value sums = sums_of_lanes(context_.target, channels_, columns.size, [&](int64_t i) {
          if (!has_padding) return builder_.load(channels_, pixels_ + i * channels_.lanes);
          const Value one_vector = builder_.load(channels_, x.at(pixel(i)), channels);
          return one_vector * one_vector;
        });
        const Address place = squares_at(plane, row, columns.begin);
        builder_.store(sums + builder_.load(channels_, place), place);
      };
      builder_.guard(
          std::array<ir::Condition, 2>{{{first[dim::depth], deep.inside()}, {first[dim::height], down.inside()}}},
          [&] { tiles(builder_, {0, reach[dim::width]}, channels_.lanes, add_pixels); });
    });
  });
}

void PatchGuard::sum_windows(const Box& box, const Index& plane, const Index& patch_row) const {
  constexpr int64_t most_unrolled = 16;
  const Axis &deep = context_.conv.window[dim::depth], &down = context_.conv.window[dim::height],
             &across = context_.conv.window[dim::width];
  const PatchAxis& rows = patches_[dim::height];
  const auto first_tap = [](const Axis& axis) -> int64_t { return axis.has_filler && axis.kernel > 1 ? 1 : 0; };
  const Index first_row = rows.first_output(builder_, patch_row);
  builder_.loop(ceil_divide(patches_.reach(box.extents)[dim::width], row_.lanes), [&](const Index& vector) {
    const Index column = vector * row_.lanes;
    const auto load = [&](const Index& kd, const Index& row, const Index& shift) {
      return builder_.load(
          row_, squares_at(plane * deep.stride + kd * deep.dilation, first_row * down.stride + row * down.dilation,
                           column + shift * across.dilation));
    };
    const Value all = builder_.constant(row_, 0), least = builder_.constant(row_, INFINITY);
    builder_.loop(deep.kernel, [&](const Index& kd) {
      builder_.loop(rows.pieces, [&](const Index& piece) {
        for (int64_t row = 0; const double gain : patches_.vertical().input_gains)
          builder_.assign(all, multiply_add(load(kd, piece * rows.taps + row++, 0), gain, all));
      });
    });
    for (int64_t output = 0; output < rows.outputs; ++output) {
      builder_.guard(first_row + output * rows.spacing(), {.max = box.extents[dim::height] - 1}, [&] {
        const Value window = builder_.constant(row_, 0);
        builder_.loop(first_tap(deep), deep.kernel, [&](const Index& kd) {
          builder_.loop(first_tap(down), down.kernel, [&](const Index& kh) {
            repeat(builder_, across.kernel - first_tap(across), across.kernel <= most_unrolled, [&](const Index& kw) {
              builder_.assign(window, window + load(kd, kh + output * down.stride, kw + first_tap(across)));
            });
          });
        });
        const Value allowed = window * (widest_ratio(patches_) / patches_.vertical().output_gains[output]);
        builder_.assign(least, builder_.compute(ir::Op::min, least, allowed));
      });
    }
    builder_.store(all, columns_ + column);
    builder_.store(least, windows_ + column);
  });
}

std::pair<Value, Value> PatchGuard::verdict(const Box& box, const Index& patch_column) const {
  const PatchAxis& across = patches_[dim::width];
  const Index first = across.first_output(builder_, patch_column);
  const Algorithm& algorithm = patches_.horizontal();
  const SafeRange range(one_.scalar);
  const Value all = builder_.constant(one_, 0), most = builder_.constant(one_, range.most_patch_squares);
  builder_.loop(across.pieces, [&](const Index& piece) {
    for (int64_t i = 0; const double gain : algorithm.input_gains) {
      const Index column = first * across.stride + (piece * across.taps + i++) * across.dilation;
      builder_.assign(all, multiply_add(builder_.load(one_, columns_ + column), gain, all));
    }
  });
  for (int64_t i = 0; i < across.outputs; ++i) {
    const Index output = first + i * across.spacing();
    builder_.guard(output, {.max = box.extents[dim::width] - 1}, [&] {
      const Value allowed = builder_.load(one_, windows_ + output * across.stride) * (1 / algorithm.output_gains[i]);
      builder_.assign(most, builder_.compute(ir::Op::min, allowed, most));
    });
  }
  // Each comparison fails for a NaN.
  const Value in_range = select_less(all, most, like(all, sound), like(all, suspect));
  return {select_less(all, like(all, range.least_patch_squares), like(all, perhaps_zeros), in_range), all};
}

/// Squares cannot tell zeros from numbers so small that they underflow.
Value PatchGuard::is_nonzero(const Spectrum& spectrum, const Box& box, const Index& patch) const {
  const Value sum = builder_.constant(channels_, 0);
  const auto add = [&](const Index& input) {
    builder_.loop(patches_.points(), [&](const Index& point) {
      tiles(builder_, {0, reach_[dim::channel]}, channels_.lanes, [&](const Span& part) {
        builder_.assign(sum, sum + ir::abs(builder_.load(channels_, spectrum.at(point, input, part.begin), part.size)));
      });
    });
  };
  builder_.loop(patches_.pieces(), [&](const Index& piece) { patches_.if_read(builder_, box, patch, piece, add); });
  builder_.store(sum_of_lanes(sum), pixels_);
  const Value total = builder_.load(one_, pixels_);
  return select_equal(total, like(total, 0), like(total, sound), like(total, suspect));
}

}  // namespace cj::conv
