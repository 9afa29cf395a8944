#include "templates/loops/view.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace cj::loops {
namespace {

/// Neighbouring dimensions of two shapes that hold the same elements. Extents of 1 belong to none.
struct Cluster {
  Axes before, after;
};

std::vector<Cluster> clusters_of(const Shape& before, const Shape& after) {
  std::vector<Cluster> clusters;
  int64_t seen_before = 1, seen_after = 1;
  for (int i = 0, j = 0; i < std::ssize(before) || j < std::ssize(after);) {
    const bool takes_before = j == std::ssize(after) || (i < std::ssize(before) && seen_before <= seen_after);
    const int d = takes_before ? i++ : j++;
    const int64_t extent = (takes_before ? before : after)[d];
    if (extent == 1) continue;
    if (seen_before == seen_after) clusters.emplace_back();
    (takes_before ? clusters.back().before : clusters.back().after).push_back(d);
    (takes_before ? seen_before : seen_after) *= extent;
  }
  return clusters;
}

}  // namespace

Axes all_axes(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes inverse(const Axes& order) {
  Axes axes(order.size());
  for (int i = 0; const int d : order) axes[d] = i++;
  return axes;
}

Shape permuted(const Shape& numbers, const Axes& order) {
  Shape result(order.size());
  std::ranges::transform(order, result.begin(), [&](int d) { return numbers[d]; });
  return result;
}

View View::dense(const Shape& shape, const Axes& order) {
  View view{shape, Shape(shape.size())};
  for (int64_t stride = 1; const int d : order | std::views::reverse) {
    if (shape[d] > 1) view.strides[d] = std::exchange(stride, stride * shape[d]);
  }
  return view;
}

int64_t View::span() const {
  int64_t elements = 1;
  for (size_t d = 0; d < shape.size(); ++d) elements += (shape[d] - 1) * strides[d];
  return count_of(shape) == 0 ? 0 : elements;
}

Axes View::order() const {
  Axes moving = all_axes(shape.size()), order = moving;
  std::erase_if(moving, [&](int d) { return strides[d] == 0; });
  std::ranges::stable_sort(moving, std::greater(), [&](int d) { return strides[d]; });
  for (auto next = moving.begin(); int& d : order) d = strides[d] == 0 ? d : *next++;
  return order;
}

int View::fastest() const {
  int fastest = -1;
  for (const int d : order()) fastest = strides[d] == 0 ? fastest : d;
  return fastest;
}

View View::sliced(const Shape& starts, const Shape& steps, const Shape& extents) const {
  View part{extents, strides, offset};
  for (size_t d = 0; d < shape.size(); ++d) {
    part.offset += starts[d] * strides[d];
    part.strides[d] = extents[d] > 1 ? strides[d] * steps[d] : 0;
  }
  return part;
}

std::optional<View> View::reshaped(const Shape& extents) const {
  View view{extents, Shape(extents.size()), offset};
  if (count_of(shape) == 0) return view;
  for (const auto& [before, after] : clusters_of(shape, extents)) {
    for (size_t i = 1; i < before.size(); ++i) {
      if (strides[before[i - 1]] != strides[before[i]] * shape[before[i]]) return std::nullopt;
    }
    for (int64_t stride = strides[before.back()]; const int d : after | std::views::reverse)
      view.strides[d] = std::exchange(stride, stride * extents[d]);
  }
  return view;
}

View View::dense_reshaped(const Shape& extents) const {
  std::vector<Cluster> clusters = clusters_of(shape, extents);
  std::ranges::stable_sort(clusters, std::greater(),
                           [&](const Cluster& cluster) { return std::ranges::max(permuted(strides, cluster.before)); });
  Axes order;
  for (const Cluster& cluster : clusters) order.insert(order.end(), cluster.after.begin(), cluster.after.end());
  return dense(extents, order);
}

void View::for_each_offset(const std::function<void(int64_t)>& visit) const {
  const std::function<void(size_t, int64_t)> descend = [&](size_t d, int64_t at) {
    if (d == shape.size()) return visit(at);
    for (int64_t i = 0; i < shape[d]; ++i) descend(d + 1, at + i * strides[d]);
  };
  if (count_of(shape) > 0) descend(0, offset);
}

}  // namespace cj::loops
