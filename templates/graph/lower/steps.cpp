#include "templates/graph/lower/steps.h"

#include <fmt/format.h>

#include <algorithm>

#include "templates/operators.h"

namespace cj::graph {
namespace {

class StepWriter {
 public:
  explicit StepWriter(const Graph& graph)
      : graph_(graph),
        readers_(graph.readers()),
        is_inlined_(inlined_nodes(graph, readers_)),
        memory_(place_nodes(graph, readers_, is_inlined_)) {}

  Steps write() && {
    for (Id id = 0; id < std::ssize(graph_.nodes); ++id) {
      node_ = &graph_[id];
      if (!memory_.places[id] || node_->count() == 0) continue;
      try {
        std::visit([&](const auto& op) { write(op, id, place_of(id)); }, node_->op);
      } catch (const Error& error) {
        fail(error.fault(), "{}: {}", node_->origin, error.what());
      }
    }
    return {std::move(steps_), std::move(memory_.storages)};
  }

 private:
  Place place_of(Id id) const { return memory_.places[id].value_or(Place{}); }
  Place place_of_input(size_t number) const { return place_of(node_->inputs[number]); }

  std::vector<Operand> operands_of(const std::vector<Place>& places) const {
    std::vector<Operand> operands;
    operands.reserve(places.size());
    for (const auto& [storage, view] : places)
      operands.push_back({memory_.storages[storage].scalar, {view.shape, view.strides}});
    return operands;
  }

  void add_map(const Expression& expression, const std::vector<Place>& places) {
    const ir::Phase phase = memory_.storages[places.back().storage].phase;
    steps_.push_back(
        {map_problem(expression, operands_of(places)), places, phase, node_->origin, false, places.size() - 1});
  }
  void copy(const Place& from, const Place& to) {
    if (from != to) add_map(Expression::copy(), {readable(from), to});
  }
  /// A copy that lies in this order, and repeats what the original repeats unless it has to be `dense`.
  Place copy_of(const Place& place, const Axes& order, bool is_dense) {
    const Storage original = memory_.storages[place.storage];
    Place distinct = place;
    for (size_t d = 0; !is_dense && d < order.size(); ++d)
      distinct.view.shape[d] = place.view.strides[d] == 0 ? 1 : place.view.shape[d];
    const Place copy = memory_.add({Storage::Kind::temporary, 0, original.scalar, 0, original.phase},
                                   View::dense(distinct.view.shape, order));
    add_map(Expression::copy(), {distinct, copy});
    return {copy.storage, copy.view.broadcast(place.view.shape)};
  }

  /// When the model runs it has only `packed` and the pool, and not its constants.
  Place readable(const Place& place) {
    const Storage& storage = memory_.storages[place.storage];
    if (node_->is_constant() || storage.phase == ir::Phase::run || storage.kind == Storage::Kind::temporary ||
        is_pooled(graph_, storage))
      return place;
    const auto known = std::ranges::find(kept_, place, &std::pair<Place, Place>::first);
    if (known != kept_.end()) return known->second;
    const Place copy = copy_of(place, place.view.order(), false);
    return kept_.emplace_back(place, copy).second;
  }

  std::pair<Expression, std::vector<Place>> expression_with_places(Id id, const Place& result) {
    const auto [expression, inputs] = expression_of(graph_, is_inlined_, id);
    std::vector<Place> places;
    for (const Id input : inputs) places.push_back(readable(place_of(input)));
    places.push_back(result);
    return {expression, places};
  }

  void write(const Map&, Id id, const Place& result) {
    const Id first = node_->inputs[0];
    if (node_->is(Function::Kind::copy) && graph_[first].element == node_->element && !is_inlined_[first])
      return copy(place_of(first), result);
    const auto [expression, places] = expression_with_places(id, result);
    add_map(expression, places);
  }
  void write(const Reduce& how, Id id, const Place& result) {
    const Shape& shape = graph_[node_->inputs[0]].shape;
    const auto [expression, places] = expression_with_places(id, result);
    steps_.push_back(
        {reduce_problem(how, expression, shape, operands_of(places)), places, node_->phase, node_->origin});
  }
  void write(const Resample& resample, Id, const Place& result) {
    std::vector<Place> places;
    for (const Id input : node_->inputs) places.push_back(readable(place_of(input)));
    const int along = result.view.fastest();
    if (along >= 0 && along != resample.axis && places[0].view.strides[along] > 2)
      places[0] = copy_of(places[0], result.view.order(), false);
    places.push_back(result);
    steps_.push_back({resample_problem(resample.axis, operands_of(places)), places, node_->phase, node_->origin});
  }
  void write(const Concat&, Id, const Place& result) {
    for (size_t i = 0; const Place& part : parts_of(graph_, *node_, result)) copy(place_of_input(i++), part);
  }
  void write(const Reshape&, Id, const Place& result) {
    const Place input = place_of_input(0);
    if (result.storage == input.storage && input.view.reshaped(node_->shape) == result.view) return;
    const std::optional<View> unshaped = result.view.reshaped(input.view.shape);
    if (!unshaped) fail(Fault::internal, "its copy has no view of its input's shape");
    copy(input, {result.storage, *unshaped});
  }

  void write(const Layer& layer, Id, const Place& result) {
    // The rows of a matrix are the positions along one spatial axis.
    const auto strides = [&](const char* name, const Place& place) {
      const Shape& given = place.view.strides;
      return fmt::format(" {}.strides={}", name,
                         spell(given.size() > 2 ? given
                               : *name == 'w'   ? Shape{given[0], given[1], 0}
                                                : Shape{0, given[1], given[0]}));
    };
    std::vector<Place> places{readable(place_of_input(0))};
    const Shape& shape = places[0].view.shape;
    std::string text =
        fmt::format("{} input={} type={}{}{}{}{}", layer.name,
                    spell(shape.size() > 2 ? shape : Shape{1, shape[1], shape[0]}), name_of(node_->element), layer.keys,
                    spell_activation(layer.activation), strides("x", places[0]), strides("y", result));
    if (layer.is_convolution()) {
      text += strides("w", places.emplace_back(place_of_input(1)));
      text += graph_[node_->inputs[1]].is_constant() ? " w.constant=1" : "";
    }
    if (layer.has_bias) {
      const Place bias = place_of_input(2);
      places.push_back(bias.view.strides == View::dense(bias.view.shape).strides ? readable(bias)
                                                                                 : copy_of(bias, {0}, true));
      text += " bias=1";
    }
    if (layer.has_residual)
      text += " residual=1" + strides("residual", places.emplace_back(readable(place_of(node_->inputs.back()))));
    places.push_back(result);
    steps_.push_back({parse_problem(text), places, node_->phase, node_->origin, true, layer.has_residual ? 1U : 0U});
  }

  /// Inputs and literals are there already, and so are views of them.
  void write(const auto&, Id, const Place&) {}

  const Graph& graph_;
  const std::vector<Ids> readers_;
  const std::vector<bool> is_inlined_;
  Placement memory_;
  const Node* node_ = nullptr;                 // whose steps are being written
  std::vector<std::pair<Place, Place>> kept_;  // constants, and their copies in `packed`
  std::vector<Step> steps_;
};

}  // namespace

bool is_pooled(const Graph& graph, const Storage& storage) {
  if (storage.kind != Storage::Kind::literal) return false;
  // With what was worked out for these shapes in the pool, other shapes can share `packed`.
  const Node& node = graph[static_cast<Id>(storage.number)];
  return storage.elements <= most_pooled_elements || node.as<Literal>()->name.empty();
}

Steps steps_of(const Graph& graph) { return StepWriter(graph).write(); }

}  // namespace cj::graph
