// Zeros around the spatial axes.
#include "templates/elementwise/companion.h"
#include "templates/problem/quantization.h"
#include "templates/problem/window.h"

namespace cj::companions {
namespace {

constexpr std::array<std::string_view, 2> keys{"pad", "x.zero"};

void forward(double zero, const Point& corner, const Sweep& sweep, const Operands& operands) {
  const Tensor &x = operands["x"], &y = operands["y"];
  // A vector lies wholly inside x or outside, if the dimension that it runs along is cut at the edges.
  const int fastest = y.layout.fastest(y.layout.extents), d = fastest < first_axis ? dim::width : fastest;
  const int64_t begin = corner[d].constant(), end = begin + x.layout.extents[d];
  sweep.regions("pad", y.layout, d, [&](const Region& region) {
    region.write(y, x, [&](const Tensor& padded) {
      region.each(region.box.with(d, {begin, end - begin}), [&](Type type, const Lanes& lanes) {
        Lanes source = lanes;
        for (int axis = first_axis; axis < rank; ++axis) source.first[axis].add(corner[axis], -1);
        padded.update(x.load_or(zero, type, source), lanes, operands.accumulate);
      });
      for (const Span& edge : {Span{0, begin}, Span{end, y.layout.extents[d] - end}}) {
        region.each(region.box.with(d, edge), [&](Type type, const Lanes& lanes) {
          padded.update(sweep.builder.constant(type, zero), lanes, operands.accumulate);
        });
      }
    });
  });
}

void backward(const Point& corner, const Sweep& sweep, const Operands& operands) {
  const Tensor &dx = operands["dx"], &dy = operands["dy"], inside{dy.builder, dy.at(corner), dy.layout};
  sweep.regions("crop", dx.layout, {}, [&](const Region& region) {
    region.write(dx, inside, [&](const Tensor& cropped) {
      region.each(region.box, [&](Type type, const Lanes& lanes) {
        cropped.update(inside.load(type, lanes), lanes, operands.accumulate);
      });
    });
  });
}

}  // namespace

std::unique_ptr<const Problem> pad(Words words) {
  Signature signature(words, keys, passes, {}, Signature::Types::also_8_bit);
  const Quantization input = Quantization::parse(signature.fields, "x", signature.scalar);
  const Field field = signature.fields.find("pad").value_or(Field{"pad", "0"});
  if (field.is_word()) field.reject("must be numbers: there is no window to work them out from");
  std::array<Padding, rank> paddings;
  Point corner;
  Extents padded = signature.input;
  for (int axis = 0; axis < signature.axes; ++axis) {
    const int d = rank - signature.axes + axis;
    paddings[d] = numeric_padding(field, axis, signature.axes);
    corner[d] = paddings[d].begin;
    padded[d] = checked_add(checked_add(padded[d], paddings[d].begin), paddings[d].end);
  }
  const bool is_forward = signature.pass == 0;
  signature.add_tensor(is_forward ? "x" : "dy", Role::input, is_forward ? signature.input : padded);
  signature.add_tensor(is_forward ? "y" : "dx", Role::output, is_forward ? padded : signature.input);
  return std::make_unique<Companion>(
      signature, "pad",
      spell_axes("pad", "0", signature.axes, [&](int d) { return paddings[d].spelling(); }) + input.spell("x"), 0,
      [=](const Sweep& sweep, const Operands& operands) {
        is_forward ? forward(real(input.zero), corner, sweep, operands) : backward(corner, sweep, operands);
      });
}

}  // namespace cj::companions
