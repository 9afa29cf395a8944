#include "templates/blocks/tensor.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace cj {
namespace {

/// Lanes that one access reaches.
struct Run {
  int64_t first, count;
};

std::vector<Run> runs_of(const Layout& layout, const Lanes& lanes, int64_t longest) {
  // Where a block ends is known only up to what divides every variable's coefficient.
  const Index& start = lanes.first[lanes.along];
  const bool is_blocked = lanes.along == dim::channel && layout.block > 1;
  const int64_t unit = is_blocked ? std::gcd(start.granularity(), layout.block) : 0;
  std::vector<Run> runs;
  for (int64_t first = 0; first < lanes.count; first += runs.back().count) {
    const int64_t in_block = is_blocked ? unit - floor_modulo(start.constant() + first, unit) : longest;
    runs.push_back({first, std::min({longest, in_block, lanes.count - first})});
  }
  return runs;
}

std::vector<int> identity_lanes(Type type) {
  std::vector<int> lanes(type.lanes);
  std::iota(lanes.begin(), lanes.end(), 0);
  return lanes;
}

/// Stores whole vectors, with the old elements in their gaps.
void blend_into(const Tensor& tensor, Value value, const Lanes& lanes) {
  const int64_t step = tensor.layout.step(lanes.along);
  for (const Run& run : runs_of(tensor.layout, lanes, ceil_divide(value.type.lanes, step))) {
    const bool is_last = run.first + run.count == lanes.count;
    const int64_t elements =
        is_last ? (run.count - 1) * step + 1 : std::min<int64_t>(run.count * step, value.type.lanes);
    const Address address = tensor.at(moved(lanes.first, lanes.along, run.first));
    std::vector<int> picks = identity_lanes(value.type);
    for (int64_t i = 0; i < run.count; ++i) picks[i * step] = static_cast<int>(value.type.lanes + run.first + i);
    const Value old = tensor.builder->load(value.type, address, elements);
    tensor.builder->store(tensor.builder->shuffle(old, value, std::move(picks)), address, elements);
  }
}

}  // namespace

void for_each_part(const Layout& layout, const Box& box, const Cutter& cut,
                   const std::function<void(const Box&)>& body) {
  Order order = channels_first;
  std::ranges::stable_sort(order, std::greater(), [&](int d) { return layout.strides[d]; });
  const std::function<void(const Box&, size_t)> descend = [&](const Box& part, size_t level) {
    if (level == order.size()) return body(part);
    const int d = order[level];
    cut(d, part[d], [&](const Span& span) { descend(part.with(d, span), level + 1); });
  };
  descend(box, 0);
}

void for_each_point(Builder& builder, const Layout& layout, const Box& box,
                    const std::function<void(const Point&)>& body) {
  const auto cut = [&](int, const Span& whole, const SpanBody& proceed) { tiles(builder, whole, 1, proceed); };
  for_each_part(layout, box, cut, [&](const Box& one) { body(one.origin); });
}

Address Tensor::at(const Point& point) const {
  Address address = base;
  for (int d = 0; d < rank; ++d) {
    if (d == dim::channel && layout.block > 1) {
      address.offset.add(builder->divide(point[d], layout.block), layout.strides[d]);
      address.offset.add(builder->modulo(point[d], layout.block));
    } else {
      address.offset.add(point[d], layout.strides[d]);
    }
  }
  return address;
}

Value Tensor::load(Type type, const Lanes& lanes) const {
  const int64_t step = layout.step(lanes.along);
  if (step == 0 || lanes.count == 1) return builder->broadcast(type, at(lanes.first));

  const int64_t longest = step <= max_picked_stride ? ceil_divide(type.lanes, step) : 1;
  const std::vector<Run> runs = runs_of(layout, lanes, longest);
  if (runs.size() == 1 && step == 1) return builder->load(type, at(lanes.first), lanes.count);

  Value gathered;
  std::vector<int> picks = identity_lanes(type);
  for (const Run& run : runs) {
    // A run that another follows may take its last gap along, and so be a whole vector.
    const bool is_last = &run == &runs.back();
    const int64_t elements = is_last ? (run.count - 1) * step + 1 : std::min<int64_t>(run.count * step, type.lanes);
    const Address address = at(moved(lanes.first, lanes.along, run.first));
    const Value part = run.count == 1 ? builder->broadcast(type, address) : builder->load(type, address, elements);
    const int64_t operand = run.first == 0 ? 0 : type.lanes;
    for (int64_t i = 0; i < run.count; ++i) {
      picks[run.first + i] = static_cast<int>(operand + (run.count == 1 ? run.first : i * step));
    }
    if (run.first == 0) gathered = part;
    if (run.first == 0 && !is_last) continue;
    gathered = builder->shuffle(gathered, part, std::exchange(picks, identity_lanes(type)));
  }
  return gathered;
}

std::vector<ir::Condition> Tensor::covers(const Point& point) const {
  std::vector<ir::Condition> conditions;
  for (int d = first_axis; d < rank; ++d) conditions.push_back({point[d], {0, layout.extents[d] - 1}});
  return conditions;
}

Value Tensor::load_or(double filler, Type type, const Lanes& lanes) const {
  const Value value = builder->constant(type, filler);
  builder->guard(covers(lanes.first), [&] { builder->assign(value, load(type, lanes)); });
  return value;
}

void Tensor::update(Value value, const Lanes& lanes, double accumulate) const {
  store(accumulate == 0 ? value : multiply_add(load(value.type, lanes), accumulate, value), lanes);
}

void Tensor::store(Value value, const Lanes& lanes) const {
  if (layout.blends(lanes.along) && lanes.count > 1) return blend_into(*this, value, lanes);
  for (const Run& run : runs_of(layout, lanes, layout.step(lanes.along) == 1 ? lanes.count : 1)) {
    if (run.first == 0) {
      builder->store(value, at(lanes.first), run.count);
      continue;
    }
    std::vector<int> picks = identity_lanes(value.type);
    std::ranges::rotate(picks, picks.begin() + run.first);
    const Value part = builder->shuffle(value, value, std::move(picks));
    builder->store(part, at(moved(lanes.first, lanes.along, run.first)), run.count);
  }
}

Tensor Tensor::placed_at(const Point& origin) const {
  Tensor placed = *this;
  for (int d = 0; d < rank; ++d) placed.base.offset.add(origin[d], -layout.strides[d]);
  return placed;
}

}  // namespace cj
