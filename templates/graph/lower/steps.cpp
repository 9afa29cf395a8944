#include "templates/graph/lower/steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "templates/conv/problem.h"
#include "templates/graph/lower/chunks.h"
#include "templates/graph/lower/inlining.h"

namespace cj::graph {
namespace {

class StepWriter {
 public:
  StepWriter(const Graph& graph, const Lowering& how)
      : graph_(graph),
        how_(how),
        readers_(graph.readers()),
        is_inlined_(inlined_nodes(graph, readers_)),
        memory_(place_nodes(graph, readers_, is_inlined_)) {}

  Steps write() && {
    for (Id id = 0; id < std::ssize(graph_.nodes); ++id) {
      node_ = &graph_[id_ = id];
      if (!memory_.places[id] || node_->count() == 0) continue;
      try {
        std::visit([&](const auto& op) { write(op, place_of(id)); }, node_->op);
      } catch (const Error& error) {
        fail(error.fault(), "{}: {}", node_->origin, error.what());
      }
    }
    return {std::move(steps_), std::move(memory_.storages), std::move(lengths_)};
  }

 private:
  Place place_of(Id id) const { return memory_.places[id].value_or(Place{}); }
  Place place_of_input(size_t number) const { return place_of(node_->inputs[number]); }

  void add_loop(Loop loop, std::vector<Place> places) {
    steps_.push_back(step_of(std::move(loop), std::move(places), memory_.storages, id_));
  }
  void add_map(const Expression& expression, const std::vector<Place>& places) {
    add_loop({.shape = places.back().view.shape, .expression = expression}, places);
    steps_.back().overwritable = places.size() - 1;
  }
  void copy(const Place& from, const Place& to) {
    if (from != to) add_map(Expression::copy(), {readable(from), to});
  }
  Place temporary_like(const Place& place, const View& view) {
    const Storage original = memory_.storages[place.storage];
    return memory_.add({Storage::Kind::temporary, 0, original.scalar, 0, original.phase}, view);
  }
  /// A copy that lies in this order, and repeats what the original repeats unless it has to be `dense`.
  Place copy_of(const Place& place, const Axes& order, bool is_dense) {
    Place distinct = place;
    for (size_t d = 0; !is_dense && d < order.size(); ++d)
      distinct.view.shape[d] = place.view.strides[d] == 0 ? 1 : place.view.shape[d];
    const Place copy = temporary_like(place, View::dense(distinct.view.shape, order));
    add_map(Expression::copy(), {distinct, copy});
    return {copy.storage, copy.view.broadcast(place.view.shape)};
  }

  /// When the model runs it has only `packed` and the pool, and not its constants.
  Place readable(const Place& place) {
    const Storage& storage = memory_.storages[place.storage];
    if (node_->is_constant() || storage.phase == ir::Phase::run || storage.kind == Storage::Kind::temporary ||
        is_pooled(graph_, storage))
      return place;
    // It keeps all of the constant, since the part that is read may change with the shapes.
    if (!kept_.contains(place.storage))
      kept_[place.storage] = copy_of({place.storage, View::dense({storage.elements})}, {0}, true).storage;
    return {kept_[place.storage], place.view};
  }

  std::pair<Expression, std::vector<Place>> expression_with_places(const Place& result) {
    const auto [expression, inputs] = expression_of(graph_, is_inlined_, id_);
    std::vector<Place> places;
    for (const Id input : inputs) places.push_back(readable(place_of(input)));
    places.push_back(result);
    return {expression, places};
  }

  void write(const Map&, const Place& result) {
    const Id first = node_->inputs[0];
    if (node_->is(Function::Kind::copy) && graph_[first].element == node_->element && !is_inlined_[first])
      return copy(place_of(first), result);
    const auto [expression, places] = expression_with_places(result);
    add_map(expression, places);
  }
  void write(const Reduce& how, const Place& result) {
    const Shape& shape = graph_[node_->inputs[0]].shape;
    const auto [expression, places] = expression_with_places(result);
    add_loop({how.kind == Reduce::Kind::sum ? Loop::Kind::sum : Loop::Kind::max, shape, {}, expression, how.scale},
             places);
  }
  void write(const Resample& resample, const Place& result) {
    std::vector<Place> places;
    for (const Id input : node_->inputs) places.push_back(readable(place_of(input)));
    const int along = result.view.fastest();
    if (along >= 0 && along != resample.axis && places[0].view.strides[along] > 2)
      places[0] = copy_of(places[0], result.view.order(), false);
    places.push_back(result);
    add_loop({.kind = Loop::Kind::resample, .shape = node_->shape, .axis = resample.axis}, places);
  }
  void write(const Concat&, const Place& result) {
    for (size_t i = 0; const Place& part : parts_of(graph_, *node_, result)) copy(place_of_input(i++), part);
  }
  void write(const Reshape&, const Place& result) {
    const Place input = place_of_input(0);
    if (result.storage == input.storage && input.view.reshaped(node_->shape) == result.view) return;
    const std::optional<View> unshaped = result.view.reshaped(input.view.shape);
    if (!unshaped) fail(Fault::internal, "its copy has no view of its input's shape");
    copy(input, {result.storage, *unshaped});
  }

  void write(const Layer& layer, const Place& result) {
    std::vector<Place> places{readable(place_of_input(0))};
    if (layer.is_convolution())
      places.push_back(graph_[node_->inputs[1]].is_constant() ? place_of_input(1) : readable(place_of_input(1)));
    for (int vectors = (layer.has_bias ? 1 : 0) + (layer.has_scale() ? 1 : 0); vectors > 0; --vectors) {
      const Place vector = place_of_input(places.size());
      places.push_back(vector.view.strides == View::dense(vector.view.shape).strides ? readable(vector)
                                                                                     : copy_of(vector, {0}, true));
    }
    if (layer.has_residual) places.push_back(readable(place_of(node_->inputs.back())));
    places.push_back(result);
    Step whole = Step{with_keys(layer, how_.math), places, node_->phase, id_, layer.has_residual ? 1U : 0U}.described();
    if (has_new_length(layer)) {
      const conv::Convolution& conv = dynamic_cast<const conv::ConvolutionProblem&>(*whole.problem).conv;
      if (const std::vector<Chunk> chunks = chunks_of(conv, how_.threads); !chunks.empty()) {
        // A chunk would hide that the axis is causal.
        const bool is_causal = conv.result == conv::Result::y && conv.may_be_causal(dim::width);
        return write_chunks(with_keys(layer, is_causal ? "strict" : how_.math), places, chunks);
      }
    }
    steps_.push_back(std::move(whole));
  }

  Layer with_keys(Layer layer, std::string_view math) const {
    const ir::Scalar result = inner_scalar(node_->element);
    layer.keys +=
        fmt::format(" type={}{}", ir::name_of(layer.has_scale() ? layer.input.scalar : result), layer.input.spell("x"));
    if (layer.has_scale())
      layer.keys +=
          fmt::format(" y.type={}{}{}", ir::name_of(result), layer.output.spell("y"), layer.residual.spell("residual"));
    if (layer.is_convolution() && graph_[node_->inputs[1]].is_constant()) layer.keys += " w.constant=1";
    // By default PyTorch allows TF32 in convolutions, and not in matrix products.
    const bool admits_tf32 = result == ir::Scalar::f32 && !layer.has_scale() && !layer.is_matrix_product;
    if (layer.is_convolution() && !math.empty() && (math != "tf32" || admits_tf32))
      layer.keys += fmt::format(" math={}", math);
    return layer;
  }

  bool has_new_length(const Layer& layer) {
    if (!layer.is_convolution() || node_->rank() != 3 || node_->is_constant() ||
        !graph_[node_->inputs[1]].is_constant())
      return false;
    const size_t number = lengths_.size();
    lengths_.push_back(graph_[node_->inputs[0]].shape[2]);
    return number < how_.first_lengths.size() && how_.first_lengths[number] != lengths_[number];
  }

  void write_chunks(Layer layer, std::vector<Place> places, const std::vector<Chunk>& chunks) {
    // With channels last, no stride within an image depends on the length.
    const Axes channels_last{0, 2, 1};
    const auto is_planar = [](const Place& place) { return place.view.strides[1] > place.view.strides[2]; };
    const Place result = places.back();
    const size_t first_of_y = places.size() - (layer.has_residual ? 2 : 1);
    for (Place* input : {&places.front(), layer.has_residual ? &places[first_of_y] : nullptr}) {
      if (input && is_planar(*input)) *input = copy_of(*input, channels_last, false);
    }
    if (is_planar(result)) places.back() = temporary_like(result, View::dense(result.view.shape, channels_last));

    for (const Chunk& chunk : chunks) {
      layer.padding = chunk.padding;
      for (int64_t image = 0; image < node_->shape[0]; ++image) {
        const auto cut = [&](Place& place, ir::Range run) {
          place.view =
              place.view.sliced({image, 0, run.min}, {1, 1, 1}, {1, place.view.shape[1], run.max - run.min + 1});
        };
        std::vector<Place> parts = places;
        cut(parts.front(), chunk.inputs);
        for (Place& part : std::span(parts).subspan(first_of_y)) cut(part, chunk.outputs);
        steps_.push_back(Step{layer, std::move(parts), node_->phase, id_, 0, true}.described());
      }
    }
    copy(places.back(), result);
  }

  /// Inputs and literals are there already, and so are views of them.
  void write(const auto&, const Place&) {}

  const Graph& graph_;
  const Lowering& how_;
  const std::vector<Ids> readers_;
  const std::vector<bool> is_inlined_;
  Placement memory_;
  Id id_ = 0;  // of the node whose steps are being written
  const Node* node_ = nullptr;
  std::map<size_t, size_t> kept_;  // the storages of constants, and their copies in `packed`
  std::vector<Step> steps_;
  std::vector<int64_t> lengths_;
};

}  // namespace

bool is_pooled(const Graph& graph, const Storage& storage) {
  if (storage.kind != Storage::Kind::literal) return false;
  // With what was worked out for these shapes in the pool, other shapes can share `packed`.
  const Node& node = graph[static_cast<Id>(storage.number)];
  return storage.elements <= most_pooled_elements || node.as<Literal>()->name.empty();
}

Steps steps_of(const Graph& graph, const Lowering& how) { return StepWriter(graph, how).write(); }

}  // namespace cj::graph
