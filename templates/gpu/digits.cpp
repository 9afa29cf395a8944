#include "templates/gpu/digits.h"

#include <algorithm>
#include <numeric>

namespace cj::gpu {

std::pair<Index, Index> divided(Builder& builder, const Index& number, int64_t radix) {
  std::vector<int64_t> units{radix, 1};
  for (const Index::Term& term : number.terms()) units.push_back(std::gcd(radix, term.coefficient));
  std::ranges::sort(units, std::greater());
  for (const int64_t unit : units) {
    Index coarse = floor_divide(number.constant(), unit), fine = floor_modulo(number.constant(), unit);
    for (const auto& [variable, coefficient] : number.terms()) {
      coefficient % unit == 0 ? coarse.add_term(variable, coefficient / unit) : fine.add_term(variable, coefficient);
    }
    if (!ir::Range{0, unit - 1}.contains(builder.range(fine))) continue;
    const Index quotient = builder.divide(coarse, radix / unit);
    return {quotient, builder.modulo(coarse, radix / unit) * unit + fine};
  }
  fail(Fault::internal, "a unit of 1 leaves nothing over");
}

int64_t run_along(const Layout& layout, int d, int64_t most) {
  if (layout.step(d) != 1) return 1;
  int64_t run = std::gcd(most, layout.extents[d]);
  for (int other = 0; other < rank; ++other) {
    if (other != d) run = std::gcd(run, layout.strides[other]);
  }
  return layout.block > 1 ? std::gcd(run, layout.block) : run;
}

Patchwork::Patchwork(const Layout& layout, const Extents& patch) : extents_(layout.extents), patch_(patch), radices_{} {
  std::ranges::stable_sort(order_, std::greater(), [&](int d) { return layout.step(d); });
  for (int i = 0; i < rank; ++i) {
    radices_[i] = ceil_divide(extents_[order_[i]], patch[order_[i]]);
    count_ = checked_multiply(count_, radices_[i]);
  }
}

Point Patchwork::origin(Builder& builder, const Index& number) const {
  Point point;
  for (size_t i = 0; const Index& digit : digits_of(builder, number, radices_)) {
    const int d = order_[i++];
    point[d] = digit * patch_[d];
  }
  return point;
}

void Patchwork::visit(Builder& builder, const Index& number, const std::function<void(const Box&)>& body) const {
  const Point first = origin(builder, number);
  const std::function<void(int, const Box&)> descend = [&](int d, const Box& box) {
    if (d == rank) return body(box);
    const int64_t rest = extents_[d] % patch_[d], last = extents_[d] - rest;
    const auto whole = [&] { descend(d + 1, box.with(d, {first[d], patch_[d]})); };
    if (rest == 0) return whole();
    builder.guard(first[d], {.max = last - patch_[d]}, whole, [&] { descend(d + 1, box.with(d, {last, rest})); });
  };
  descend(0, Box());
}

}  // namespace cj::gpu
