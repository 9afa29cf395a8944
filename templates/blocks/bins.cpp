#include "templates/blocks/bins.h"

#include <map>
#include <numeric>

namespace cj {
namespace {

Index ceiling(Builder& builder, const Index& index, int64_t divisor) {
  return builder.divide(index + (divisor - 1), divisor);
}

/// The first tap of a window that lies at `least` or later, and the end of those before `limit`.
std::pair<Index, Index> taps_between(Builder& builder, const Axis& axis, const Index& output, int64_t least,
                                     int64_t limit) {
  const Index start = axis.position(output, 0);
  const Index first = builder.max(0, ceiling(builder, Index(least) - start, axis.dilation));
  return {first, builder.min(axis.kernel, ceiling(builder, Index(limit) - start, axis.dilation))};
}

Span clamped(Builder& builder, const Index& begin, int64_t size, int64_t extent) {
  return {builder.max(builder.min(begin, extent - size), 0), size};
}

/// Each element lies some way past `origin`, and is visited if that is from 0 to below `extent`, or the walk overhangs.
Walk unrolled_walk(Builder& builder, const Index& origin, int64_t extent, bool overhangs,
                   const std::map<int64_t, std::vector<Walk::Use>>& elements) {
  return {.overhangs = overhangs, .take = [=, &builder](const Index&, const Walk::Visit& visit) {
            for (const auto& element : elements) {
              const Index position = origin + element.first;
              builder.guard(position, overhangs ? ir::Range{} : ir::Range{0, extent - 1},
                            [&] { visit(position, element.second); });
            }
          }};
}

}  // namespace

Bins Bins::adaptive(int64_t input, int64_t output) {
  if (input % output == 0) return {{input, output, input / output, input / output}};
  checked_multiply(checked_add(input, 1), checked_add(output, 1));
  return {{input, output, ceil_divide(input + output - std::gcd(input, output), output)}, true};
}

int64_t Bins::overlap() const {
  return std::min(axis.output,
                  is_uneven ? ceil_divide(axis.output, axis.input) + 1 : ceil_divide(axis.reach(1), axis.stride));
}

bool Bins::unrolls(bool toward_outputs) const {
  return !is_uneven && axis.kernel <= 7 && (!toward_outputs || axis.stride <= 4);
}

Index Bins::start(Builder& builder, const Index& output) const {
  return is_uneven ? builder.divide(output * axis.input, axis.output) : axis.position(output, 0);
}

std::pair<Index, Index> Bins::taps_inside(Builder& builder, const Index& output) const {
  if (!is_uneven) return taps_between(builder, axis, output, 0, axis.input);
  const Index end = ceiling(builder, (output + 1) * axis.input, axis.output);
  return {0, end - start(builder, output)};
}

Walk Bins::inputs_of(Builder& builder, const Span& outputs, bool unrolled) const {
  if (unrolled) {
    std::map<int64_t, std::vector<Walk::Use>> uses;
    for (const SharedInput& input : shared_inputs(axis, outputs.size, axis.kernel)) {
      for (const auto& [output, tap] : input.uses) uses[input.offset].push_back({output, tap});
    }
    return unrolled_walk(builder, axis.position(outputs.begin, 0), axis.input, overhangs, uses);
  }
  const auto [first, end] = taps_inside(builder, outputs.begin);
  return {end - first, std::min(axis.kernel, axis.input), false,
          [this, origin = start(builder, outputs.begin), first = first](const Index& step, const Walk::Visit& visit) {
            visit(origin + (first + step) * axis.dilation, {{0, first + step}});
          }};
}

Walk Bins::outputs_of(Builder& builder, const Span& inputs, bool unrolled) const {
  if (unrolled) {
    std::map<int64_t, std::vector<Walk::Use>> uses;
    for (int64_t input = 0; input < inputs.size; ++input) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        const int64_t start = input + axis.pad - tap * axis.dilation;
        if (start % axis.stride == 0) uses[start / axis.stride].push_back({input, tap});
      }
    }
    return unrolled_walk(builder, builder.divide(inputs.begin, axis.stride), axis.output, overhangs, uses);
  }
  const Index& input = inputs.begin;
  const Index first = is_uneven ? builder.divide(input * axis.output, axis.input)
                                : builder.max(0, ceiling(builder, input + (axis.pad - axis.reach(1) + 1), axis.stride));
  const Index end = is_uneven ? ceiling(builder, (input + 1) * axis.output, axis.input)
                              : builder.min(axis.output, builder.divide(input + axis.pad, axis.stride) + 1);
  return {end - first, overlap(), false, [=, this, &builder](const Index& step, const Walk::Visit& visit) {
            const Index output = first + step;
            const Index offset = input - start(builder, output);
            builder.guard(builder.modulo(offset, axis.dilation), {0, 0},
                          [&] { visit(output, {{0, builder.divide(offset, axis.dilation)}}); });
          }};
}

int64_t Bins::input_reach(int64_t outputs) const {
  return std::min(axis.input, is_uneven ? ceil_divide(outputs * axis.input, axis.output) + 1 : axis.reach(outputs));
}

int64_t Bins::output_reach(int64_t inputs) const {
  if (inputs >= axis.input) return axis.output;
  return std::min(axis.output, is_uneven ? ceil_divide(inputs * axis.output, axis.input) + 1
                                         : ceil_divide(checked_add(inputs - 1, axis.reach(1)), axis.stride));
}

Span Bins::input_span(Builder& builder, const Span& outputs) const {
  return clamped(builder, start(builder, outputs.begin), input_reach(outputs.size), axis.input);
}

Span Bins::output_span(Builder& builder, const Span& inputs) const {
  const Index begin = is_uneven ? builder.divide(inputs.begin * axis.output, axis.input)
                                : ceiling(builder, inputs.begin + (axis.pad - axis.reach(1) + 1), axis.stride);
  return clamped(builder, begin, output_reach(inputs.size), axis.output);
}

bool Bins::has_one_divisor(Divisor divisor) const {
  if (divisor == Divisor::number) return true;
  return !is_uneven && (divisor == Divisor::valid ? !axis.is_padded() : axis.overhang == 0);
}

Index Bins::divisor_of(Builder& builder, const Index& output, Divisor divisor) const {
  if (divisor == Divisor::kernel && !is_uneven) return axis.kernel;
  if (divisor != Divisor::padded || is_uneven) return builder.max(inputs_of(builder, {output}, false).steps, 1);
  return taps_between(builder, axis, output, 0, axis.reach(axis.output) - axis.pad - axis.overhang).second;
}

}  // namespace cj
