#include "templates/plan/tiling.h"

#include <algorithm>
#include <ranges>

namespace cj {

void tiles(Builder& builder, const Span& whole, int64_t size, const SpanBody& body, bool partition) {
  const int64_t full = whole.size / size;
  builder.loop(full, [&](const Index& tile) { body({whole.begin + tile * size, size}); }, partition);
  if (whole.size % size != 0) body({whole.begin + full * size, whole.size % size});
}

void even_tiles(Builder& builder, const Span& whole, int64_t size, const SpanBody& body, bool partition) {
  const int64_t count = ceil_divide(whole.size, size);
  const int64_t small = whole.size / count;
  const int64_t in_large = whole.size % count * (small + 1);
  tiles(builder, {whole.begin, in_large}, small + 1, body, partition);
  tiles(builder, {whole.begin + in_large, whole.size - in_large}, small, body, partition);
}

void repeat(Builder& builder, int64_t count, bool unroll, const Builder::IndexedBody& body, bool partition) {
  if (!unroll) return builder.loop(count, body, partition);
  for (int64_t i = 0; i < count; ++i) body(i);
}

int64_t balanced_size(int64_t extent, int64_t size, int64_t unit) {
  return round_up(ceil_divide(extent, ceil_divide(extent, std::max(size, unit))), unit);
}

std::vector<int64_t> growing_sizes(int64_t first, int64_t factor, int64_t whole) {
  std::vector<int64_t> sizes;
  for (int64_t size = first; size < whole; size = checked_multiply(size, factor)) sizes.push_back(size);
  sizes.push_back(whole);
  return sizes;
}

Grid::Grid(std::initializer_list<Cut> cuts, int64_t tasks, const Order& order) : order_(order) {
  std::ranges::copy(cuts, cuts_.begin());
  for (Cut& cut : cuts_) {
    cut.size = std::clamp<int64_t>(cut.extent, 1, cut.size);
    boxes_ = checked_multiply(boxes_, cut.count());
  }
  tasks_ = std::min(tasks, boxes_);
}

double Grid::largest_share() const {
  auto share = static_cast<double>(ceil_divide(boxes_, tasks_));
  double with_full_boxes = share;
  for (const Cut& cut : cuts_) with_full_boxes *= static_cast<double>(cut.size) / static_cast<double>(cut.extent);
  share /= static_cast<double>(boxes_);
  // Within a long run, short boxes even out.
  return share + (std::min(with_full_boxes, 1.0) - share) / static_cast<double>(ceil_divide(boxes_, tasks_));
}

void Grid::drive(Builder& builder, const std::string& name, ir::Phase phase, const std::function<Body()>& open) const {
  builder.stage(name, phase, tasks_, [&](const Index& task) { for_each_box(builder, task, open()); });
}

void Grid::for_each_box(Builder& builder, const Index& task, const Body& body) const {
  for_each_counted_box(builder, task, [&](const Spans& spans, const Index&) { body(spans); });
}

void Grid::for_each_counted_box(Builder& builder, const Index& task,
                                const std::function<void(const Spans&, const Index&)>& body) const {
  const Index begin = builder.divide(task * boxes_, tasks_);
  const Index end = builder.divide((task + 1) * boxes_, tasks_);
  builder.loop(begin, end, [&](const Index& box) {
    Numbers numbers;
    Index rest = box;
    for (const int d : order_ | std::views::reverse) {
      numbers[d] = builder.modulo(rest, cuts_[d].count());
      rest = builder.divide(rest, cuts_[d].count());
    }
    Spans spans;
    choose_sizes(builder, numbers, spans, 0, [&](const Spans& sized) { body(sized, box - begin); });
  });
}

void Grid::choose_sizes(Builder& builder, const Numbers& numbers, Spans& spans, size_t level, const Body& body) const {
  if (level == max_dimensions) return body(spans);
  const int dimension = order_[level];
  const Cut cut = cuts_[dimension];
  const Index& number = numbers[dimension];
  const int64_t full = cut.extent / cut.size;
  const auto proceed = [&](const Index& tile, int64_t size) {
    spans[dimension] = {tile * cut.size, size};
    choose_sizes(builder, numbers, spans, level + 1, body);
  };
  builder.guard(
      number, {.max = full - 1}, [&] { proceed(full == 1 ? 0 : number, cut.size); },
      [&] { proceed(full, cut.extent % cut.size); });
}

}  // namespace cj
