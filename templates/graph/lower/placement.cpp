#include "templates/graph/lower/placement.h"

#include <algorithm>

#include "templates/problem/layout.h"

namespace cj::graph {
namespace {

Axes channels_last_order(int rank) {
  Axes order = all_axes(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// The node as a view of its input, if it is one and the strides allow.
std::optional<View> view_of(const Node& node, const View& input) {
  if (const auto* transpose = node.as<Transpose>()) return input.transposed(transpose->order);
  if (const auto* slice = node.as<Slice>()) return input.sliced(slice->starts, slice->steps, node.shape);
  return node.as<Reshape>() ? input.reshaped(node.shape) : std::nullopt;
}

class Placer {
 public:
  Placer(const Graph& graph, const std::vector<Ids>& readers, const std::vector<bool>& is_inlined)
      : graph_(graph), readers_(readers), is_inlined_(is_inlined), natural_(graph.nodes.size()) {
    result_.places.resize(graph.nodes.size());
  }

  Placement place() && {
    const Id count = static_cast<Id>(graph_.nodes.size());
    for (Id id = 0; id < count; ++id) natural_[id] = natural_view(graph_[id]);
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Node& output = graph_[graph_.outputs[i]];
      const Place place =
          result_.add({Storage::Kind::output, i, inner_scalar(output.element)}, View::dense(output.shape));
      result_.places[graph_.outputs[i]] = place;
      offer(output.inputs[0], place);
    }
    // From the last, since the longest of a series of concatenations holds the others.
    for (Id id = count - 1; id >= 0; --id) {
      if (graph_[id].as<Concat>() && !readers_[id].empty()) place_concat(id);
    }
    for (Id id = 0; id < count; ++id) {
      if (!readers_[id].empty() && !is_inlined_[id] && !result_.places[id]) result_.places[id] = own_place(id);
    }
    return std::move(result_);
  }

 private:
  /// As it would lie by itself.
  View natural_view(const Node& node) const {
    if (node.inputs.empty()) return View::dense(node.shape);
    const View& first = natural_[node.inputs[0]];
    if (const std::optional<View> view = view_of(node, first)) return *view;
    if (node.as<Reshape>()) return first.dense_reshaped(node.shape);
    if (node.as<Layer>() && node.as<Layer>()->is_convolution()) {
      constexpr int64_t least_channels = 8;  // with fewer, vectors do better along the rows
      const bool is_planar = node.shape[1] < least_channels && node.rank() > 2;
      return View::dense(node.shape, is_planar ? all_axes(node.rank()) : channels_last_order(node.rank()));
    }
    // Of inputs that are alike in size, the latest is the likeliest to have been written by a convolution.
    const auto inputs = std::span(node.inputs).first(node.as<Resample>() ? 1 : node.inputs.size());
    const Id leader = std::ranges::max(inputs, {}, [&](Id input) {
      return std::tuple(graph_[input].phase, std::min(natural_[input].span(), graph_[input].count()), input);
    });
    return View::dense(node.shape, order_from(natural_[leader], node.shape));
  }

  /// A tensor of one pixel says nothing of the order, and its readers are likely to want channels last.
  static Axes order_from(const View& view, const Shape& shape) {
    const bool is_one_pixel =
        shape.size() > 3 && view.shape[1] > 1 && count_of({view.shape.begin() + 2, view.shape.end()}) == 1;
    return is_one_pixel ? channels_last_order(static_cast<int>(shape.size())) : view.order();
  }

  /// Has the node written there, if it can be at no cost.
  void offer(Id id, Place place) {
    const Storage& storage = result_.storages[place.storage];
    for (;; id = graph_[id].inputs[0]) {
      const Node& node = graph_[id];
      if (result_.places[id] || is_inlined_[id] || node.inputs.empty() || node.as<Slice>() ||
          node.phase != storage.phase || inner_scalar(node.element) != storage.scalar)
        return;
      const Node& input = graph_[node.inputs[0]];
      const std::optional<View> before = node.as<Transpose>()
                                             ? place.view.transposed(inverse(node.as<Transpose>()->order))
                                         : node.as<Reshape>() ? place.view.reshaped(input.shape)
                                                              : place.view;
      if (!before) return;
      if (!view_of(node, natural_[node.inputs[0]])) break;
      place.view = *before;
    }
    if (place.view.fastest() == natural_[id].fastest() ||
        (readers_[id].size() == 1 && writes_any_order(graph_[id], place.view)))
      result_.places[id] = place;
  }

  /// Poolings and reductions are fast only if their results lie as their inputs do.
  static bool writes_any_order(const Node& node, const View& view) {
    if (const auto* layer = node.as<Layer>()) return layer->is_convolution();
    if (const auto* resample = node.as<Resample>()) return view.fastest() != resample->axis;
    return !node.as<Reduce>();
  }

  void place_concat(Id id) {
    const Node& node = graph_[id];
    std::optional<Place>& place = result_.places[id];
    if (!place) place = where_inputs_lie(node);
    const Place whole = *(place = place ? *place : new_memory(id));
    for (size_t i = 0; const Place& part : parts_of(graph_, node, whole)) offer(node.inputs[i++], part);
  }

  /// If they lie side by side already.
  std::optional<Place> where_inputs_lie(const Node& concat) const {
    std::optional<Place> whole = result_.places[concat.inputs[0]];
    if (!whole || graph_[concat.inputs[0]].shape[concat.as<Concat>()->axis] == 1) return std::nullopt;
    whole->view.shape = concat.shape;
    const bool are_there =
        std::ranges::equal(parts_of(graph_, concat, *whole), concat.inputs,
                           [&](const Place& part, Id input) { return result_.places[input] == part; });
    return are_there ? whole : std::nullopt;
  }

  Place new_memory(Id id) { return new_memory(graph_[id], natural_[id]); }
  Place new_memory(const Node& node, const View& view) {
    return result_.add({Storage::Kind::temporary, 0, inner_scalar(node.element), 0, node.phase}, view);
  }

  Place own_place(Id id) {
    const Node& node = graph_[id];
    if (const auto* input = node.as<Input>())
      return result_.add({Storage::Kind::input, input->number, inner_scalar(node.element), 0, node.phase},
                         natural_[id]);
    if (node.as<Literal>())
      return result_.add({Storage::Kind::literal, static_cast<size_t>(id), inner_scalar(node.element), 0, node.phase},
                         natural_[id]);
    const std::optional<Place>& input = result_.places[node.inputs[0]];
    if (const std::optional<View> view = input ? view_of(node, input->view) : std::nullopt)
      return {input->storage, *view};
    return input && node.as<Reshape>() ? new_memory(node, input->view.dense_reshaped(node.shape)) : new_memory(id);
  }

  const Graph& graph_;
  const std::vector<Ids>& readers_;
  const std::vector<bool>& is_inlined_;
  std::vector<View> natural_;
  Placement result_;
};

}  // namespace

Place Placement::add(const Storage& storage, View view) {
  storages.emplace_back(storage).elements = view.span();
  return {storages.size() - 1, std::move(view)};
}

Placement place_nodes(const Graph& graph, const std::vector<Ids>& readers, const std::vector<bool>& is_inlined) {
  return Placer(graph, readers, is_inlined).place();
}

std::vector<Place> parts_of(const Graph& graph, const Node& concat, const Place& whole) {
  std::vector<Place> parts;
  Shape starts(concat.rank());
  for (const Id input : concat.inputs) {
    parts.push_back({whole.storage, whole.view.sliced(starts, Shape(concat.rank(), 1), graph[input].shape)});
    starts[concat.as<Concat>()->axis] += graph[input].shape[concat.as<Concat>()->axis];
  }
  return parts;
}

ir::Scalar inner_scalar(Element element) { return scalar_of(element).value_or(ir::Scalar::u32); }

}  // namespace cj::graph
