#include "templates/blocks/csr.h"

#include <bit>

#include "templates/blocks/copy.h"

namespace cj {
namespace {

/// The entries of one row.
struct Row {
  const Csr& csr;
  int64_t width;
  Index begin, end;

  Index column(const Index& entry) const { return csr.builder->fetch_trusted(csr.columns + entry, {0, width - 1}); }

  /// The first entry that is not left of `wanted`, by bisection with no branches. The row is not empty.
  Index search(const Index& wanted) const {
    Builder& builder = *csr.builder;
    if (builder.range(wanted).max <= 0) return begin;
    if (builder.range(wanted).min >= width) return end;
    Index entry = begin;
    for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(width))); step > 0; step /= 2) {
      const Index probe = column(builder.min(entry + step, end) - 1);
      entry = builder.min(entry + builder.min(builder.max(wanted - probe, 0), 1) * step, end);
    }
    return entry;
  }
};

}  // namespace

void Csr::for_each_entry(const Box& box, const Visitor& visit) const {
  const Layout whole = dense_layout(extents, channels_first);
  int cut = rank - 1;
  while (cut > dim::channel && box.extents[cut] == extents[cut] && box.origin[cut] == Index(0)) --cut;
  int64_t step = 1, width = 1;  // in columns: along the cut, and of a row
  for (int d = dim::channel; d < rank; ++d) {
    width *= extents[d];
    if (d > cut) step *= extents[d];
  }
  const int64_t runs = cut == dim::channel ? 1 : box.extents[dim::channel];  // of columns, in a row
  const Index first = builder->max(box.origin[cut], 0),
              last = builder->max(builder->min(box.origin[cut] + box.extents[cut], extents[cut]), 0);

  builder->loop(box.extents[dim::batch], [&](const Index& number) {
    const Address bounds = offsets + box.origin[dim::batch] + number;
    const Row row{*this, width, builder->fetch_trusted(bounds, {0, whole.span()}),
                  builder->fetch_trusted(bounds + 1, {0, whole.span()})};
    builder->guard(row.end - row.begin, {.min = 1}, [&] {
      builder->loop(runs, [&](const Index& run) {
        const Index start = cut == dim::channel ? 0 : (box.origin[dim::channel] + run) * (extents[cut] * step);
        const Index shift = (number * runs + run) * (box.extents[cut] * step) - box.origin[cut] * step - start;
        const Index begin = row.search(start + first * step), end = row.search(start + last * step);
        builder->loop(begin, end, [&](const Index& entry) { visit(row.column(entry) + shift, values + entry); });
      });
    });
  });
}

void Csr::expand(const Target& target, ir::Scalar scalar, const Box& box, const Address& to) const {
  const Layout flat = dense_layout({1, 1, 1, 1, dense_layout(box.extents, channels_first).span()}, channels_first);
  const Value absent = builder->constant(vector_for(target, scalar, flat.span()), marks_absence ? -0.0 : 0.0);
  for_each_vector(*builder, target, scalar, flat, Box(flat.extents),
                  [&](Type, const Lanes& lanes) { Tensor{builder, to, flat}.store(absent, lanes); });
  for_each_entry(box, [&](const Index& place, const Address& value) {
    const Value element = builder->load({scalar, 1}, value);
    builder->store(marks_absence ? element + 0 : element, to + place);
  });
}

Address Csr::expanded(const Target& target, ir::Scalar scalar, const Box& box) const {
  const Address piece = builder->task_scratch("expanded", scalar, dense_layout(box.extents, channels_first).span());
  expand(target, scalar, box, piece);
  return piece;
}

Value presence(Value element) {
  const Value zero = like(element, 0), one = like(element, 1);
  return select_equal(element, zero, select_less(one / element, zero, zero, one), one);
}

}  // namespace cj
