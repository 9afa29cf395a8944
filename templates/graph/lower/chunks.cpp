#include "templates/graph/lower/chunks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace cj::graph {
namespace {

int64_t length_of(ir::Range range) { return range.max - range.min + 1; }

Chunk forward_chunk(const Axis& axis, ir::Range outputs) {
  const int64_t first = outputs.min * axis.stride - axis.pad, last = first + axis.reach(length_of(outputs)) - 1;
  const ir::Range inputs = ir::intersect({first, last}, axis.inside());
  return {inputs, outputs, fmt::format(" pad={}:{}", inputs.min - first, last - inputs.max)};
}

/// The axis is that of the convolution which it transposes, so its `output` counts the inputs.
Chunk transposed_chunk(const Axis& axis, ir::Range outputs) {
  const int64_t first = outputs.min + axis.pad - std::max<int64_t>(axis.reach(1) - axis.stride, 0);
  const ir::Range inputs =
      ir::intersect({first / axis.stride, (outputs.max + axis.pad) / axis.stride}, {0, axis.output - 1});
  const int64_t before = outputs.min + axis.pad - inputs.min * axis.stride;
  const int64_t after = axis.reach(length_of(inputs)) - before - length_of(outputs);
  return {inputs, outputs,
          fmt::format(" pad={}:{} output_pad={}", before, std::max<int64_t>(after, 0), std::max<int64_t>(-after, 0))};
}

}  // namespace

std::vector<Chunk> chunks_of(const conv::Convolution& conv, int64_t threads) {
  constexpr int64_t most_chunks = 64;
  constexpr double most_products = 2e9;  // for each thread; past that, compiling takes less time than the chunks lose
  const Axis& axis = conv.window[dim::width];
  const bool is_transposed = conv.result == conv::Result::x;
  const int64_t length = is_transposed ? axis.input : axis.output;
  const int64_t period = is_transposed ? axis.stride : 1;  // of the outputs that read alike
  const int64_t unit = 12 * period;                        // every size of Winograd's patches but one divides it
  if (length < 2 * unit || conv.products() > most_products * real(threads)) return {};

  // The size changes only when the length doubles. A short layer has fewer chunks, since each reads the whole filter.
  const int64_t units = std::max(length / 4 / unit, std::min<int64_t>(length / 2 / unit, 8));
  const int64_t size = unit * static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(units)));
  // The others keep clear of the padding at the end, or each length would give one of them another share of it.
  const int64_t padded = is_transposed ? axis.reach(1) : ceil_divide(axis.end_pad(), axis.stride);
  const int64_t latest = (length - size - std::min(padded, size - period)) / period * period;

  std::vector<Chunk> chunks;
  const auto add = [&](int64_t start) {
    chunks.push_back((is_transposed ? transposed_chunk : forward_chunk)(axis, {start, start + size - 1}));
  };
  for (int64_t start = size; start < length - size; start += size) add(std::min(start, latest));
  add(length - size);
  add(0);
  const bool is_worthwhile = std::ssize(chunks) * conv.y.extents[dim::batch] <= most_chunks &&
                             std::ranges::none_of(chunks, &ir::Range::empty, &Chunk::inputs);
  return is_worthwhile ? chunks : std::vector<Chunk>();
}

}  // namespace cj::graph
