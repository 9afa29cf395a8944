#include "templates/problem/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

namespace cj {
namespace {

constexpr std::array<std::string_view, 5> data_layouts{"nchw", "nhwc", "chwn", "nchw8c", "nchw16c"};
constexpr std::array<std::string_view, 4> filter_layouts{"oihw", "ohwi", "hwio", "ihwo"};

Words names_for(const LayoutKeys& keys) { return keys.is_filter ? Words(filter_layouts) : Words(data_layouts); }

Layout named_layout(const LayoutKeys& keys, size_t name, const Extents& extents) {
  constexpr Order batch_last{1, 2, 3, 4, 0};
  constexpr std::array data_orders{channels_first, channels_last, batch_last, channels_first, channels_first};
  constexpr std::array data_blocks{1, 1, 1, 8, 16};
  constexpr std::array filter_orders{channels_first, channels_last, Order{2, 3, 4, 1, 0}, batch_last};
  if (keys.is_filter) return dense_layout(extents, filter_orders[name]);
  return dense_layout(extents, data_orders[name], data_blocks[name]);
}

bool is_named(const LayoutKeys& keys, const Layout& layout, size_t name) {
  // A blocked layout may overflow where the one that was asked for does not.
  try {
    return layout.span() == 0 || named_layout(keys, name, layout.extents) == layout;
  } catch (const Error&) {
    return false;
  }
}

/// Looks for steps, one along each dimension and not all zero, that lead back to the same element.
class OverlapSearch {
 public:
  OverlapSearch(const Layout& layout, const Field& field) : field_(field) {
    for (int d = 0; d < rank; ++d) {
      if (layout.extents[d] > 1) moves_.push_back({layout.strides[d], layout.extents[d] - 1});
    }
    std::ranges::sort(moves_, std::greater(), &Move::stride);
  }

  bool finds_one() { return !moves_.empty() && (moves_.back().stride == 0 || returns(0, 0, false)); }

 private:
  struct Move {
    int64_t stride, most;
  };

  bool returns(size_t first, int64_t offset, bool has_moved) {
    if (first == moves_.size()) return has_moved;
    if (--budget_ < 0) field_.reject("is too intricate to check for overlap", Fault::unsupported);
    int64_t reach = 0;  // of the remaining dimensions
    for (size_t i = first + 1; i < moves_.size(); ++i) reach += moves_[i].stride * moves_[i].most;
    const auto [stride, most] = moves_[first];
    const int64_t last = std::min(most, floor_divide(reach - offset, stride));
    for (int64_t step = std::max(-most, ceil_divide(-reach - offset, stride)); step <= last; ++step) {
      if (returns(first + 1, offset + step * stride, has_moved || step != 0)) return true;
    }
    return false;
  }

  const Field& field_;
  std::vector<Move> moves_;
  int64_t budget_ = 10'000'000;
};

Layout parse_view(const Field& field, bool is_output, const Extents& extents, int axes) {
  const std::vector<int64_t> strides = field.integers(0);
  if (std::ssize(strides) != axes + 2) field.reject(fmt::format("needs {} strides, one for each dimension", axes + 2));
  Layout view{extents, with_all_axes(strides, 0)};
  for (int d = 0; d < rank; ++d) {
    if (extents[d] <= 1) view.strides[d] = 0;
  }
  if (view.span() > 0 && is_output && OverlapSearch(view, field).finds_one()) {
    field.reject(
        fmt::format("makes an output of shape {} overlap itself", fmt::join(with_given_axes(extents, axes), "x")));
  }
  return view;
}

}  // namespace

int64_t Layout::span() const {
  if (std::ranges::count(extents, 0) > 0) return 0;
  int64_t elements = block;
  for (int d = 0; d < rank; ++d) {
    const int64_t steps = d == dim::channel ? ceil_divide(extents[d], block) - 1 : extents[d] - 1;
    elements = checked_add(elements, checked_multiply(steps, strides[d]));
  }
  return elements;
}

bool Layout::is_dense() const {
  int64_t rest = span();
  for (const int64_t extent : extents) rest = extent > 0 && rest % extent == 0 ? rest / extent : 0;
  return rest == 1;
}

int Layout::fastest(const Extents& part) const {
  int best = dim::width;
  for (int d = rank - 1; d >= 0; --d) {
    if (part[d] > 1 && (part[best] <= 1 || step(d) < step(best))) best = d;
  }
  return best;
}

Layout dense_layout(const Extents& extents, const Order& order, int64_t block) {
  Layout layout{extents, {}, block};
  int64_t stride = block;
  for (int i = rank - 1; i >= 0; --i) {
    const int d = order[i];
    const int64_t count = d == dim::channel ? ceil_divide(extents[d], block) : extents[d];
    if (count > 1) layout.strides[d] = stride;
    stride = checked_multiply(stride, count);
  }
  return layout;
}

Layout dense_like(const Layout& model, const Extents& extents) {
  Order order = channels_first;
  std::ranges::stable_sort(order, std::greater(), [&](int d) { return model.step(d); });
  return dense_layout(extents, order);
}

Extents natural_strides(const Layout& layout) {
  const bool is_channels_last = layout.block == 1 && layout.strides[dim::channel] == 1 &&
                                *std::max_element(layout.strides.begin() + first_axis, layout.strides.end()) > 1;
  Extents strides = layout.strides;
  int64_t step = layout.block;
  for (const int d : (is_channels_last ? channels_last : channels_first) | std::views::reverse) {
    const int64_t count = ceil_divide(layout.extents[d], d == dim::channel ? layout.block : 1);
    if (count <= 1) strides[d] = step;
    if (layout.span() > 0)
      step = std::max(step, strides[d] * std::max<int64_t>(count - 1, 0) + std::min(strides[d], step));
  }
  return strides;
}

Extents compact_box(const Layout& layout, Extents box, int64_t elements) {
  constexpr int64_t unit = 16;  // so that boxes hold whole vectors and whole blocks
  box[dim::channel] = std::min(round_up(box[dim::channel], layout.block), layout.extents[dim::channel]);
  Order order = channels_first;
  std::ranges::sort(order, {}, [&](int d) { return std::pair(layout.strides[d], d); });
  for (const int d : order) {
    int64_t others = 1;
    for (int other = 0; other < rank; ++other) others *= other == d ? 1 : box[other];
    const int64_t wanted = elements / others;
    if (wanted > box[d])
      box[d] = std::min(d == dim::channel || wanted > unit ? round_up(wanted, unit) : wanted, layout.extents[d]);
  }
  return box;
}

Extents with_all_axes(const std::vector<int64_t>& numbers, int64_t filler) {
  Extents all{numbers[0], numbers[1], filler, filler, filler};
  std::copy_backward(numbers.begin() + first_axis, numbers.end(), all.end());
  return all;
}

std::vector<int64_t> with_given_axes(const Extents& numbers, int axes) {
  std::vector<int64_t> given(numbers.begin(), numbers.end());
  given.erase(given.begin() + first_axis, given.end() - axes);
  return given;
}

Layout parse_layout(const Fields& fields, const LayoutKeys& keys, const Extents& extents, int axes) {
  const auto key = [&](std::string_view suffix) { return fmt::format("{}.{}", keys.argument, suffix); };
  const size_t common = keys.is_filter ? 0 : fields.choice<size_t>("layout", data_layouts);
  const std::optional<Field> own = fields.find(key("layout"));
  const std::optional<Field> strides = fields.find(key("strides"));
  if (own && strides) own->reject(fmt::format("conflicts with {}; give one of them", strides->key));
  if (strides) return parse_view(*strides, keys.is_output, extents, axes);
  return named_layout(keys, own ? own->choice(names_for(keys)) : common, extents);
}

std::string spell_layout(const LayoutKeys& keys, const Layout& layout, int axes) {
  for (size_t name = 0; name < names_for(keys).size(); ++name) {
    if (is_named(keys, layout, name)) return fmt::format("layout={}", names_for(keys)[name]);
  }
  return fmt::format("strides={}", fmt::join(with_given_axes(layout.strides, axes), "x"));
}

std::string spell_layouts(const std::vector<std::pair<LayoutKeys, Layout>>& arguments, int axes) {
  const auto users = [&](size_t name) {
    size_t weight = 0;
    for (const auto& a : arguments) {
      if (!a.first.is_filter && is_named(a.first, a.second, name))
        weight += a.first.argument.empty() ? arguments.size() : 1;
    }
    return weight;
  };
  size_t common = 0;
  for (size_t name = 1; name < data_layouts.size(); ++name) {
    if (users(name) > users(common)) common = name;
  }

  std::string text = common == 0 ? "" : fmt::format(" layout={}", data_layouts[common]);
  for (const auto& argument : arguments) {
    const auto& [keys, layout] = argument;
    if (is_named(keys, layout, keys.is_filter ? 0 : common)) continue;
    text += fmt::format(" {}.{}", keys.argument, spell_layout(keys, layout, axes));
  }
  return text;
}

}  // namespace cj
