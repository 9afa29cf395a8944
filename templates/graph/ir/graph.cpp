#include "templates/graph/ir/graph.h"

#include <algorithm>
#include <cmath>

#include "templates/problem/limits.h"

namespace cj::graph {
namespace {

/// Works out one node on the host.
class Folder {
 public:
  Folder(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  Numbers operator()(const Map& map) const {
    std::array<Numbers, 3> operands;
    for (size_t i = 0; i < node_.inputs.size(); ++i) operands.at(i) = read(i, view(i).broadcast(node_.shape));
    Numbers& results = operands[0];
    const auto operand = [&](int number, size_t i) { return operands.at(number).empty() ? 0 : operands.at(number)[i]; };
    for (size_t i = 0; i < results.size(); ++i) {
      if (map.function.kind == Function::Kind::divide && !is_real(node_.element) && operand(1, i) == 0)
        fail(Fault::invalid, "it divides an integer by zero");
      results[i] = map.function(results[i], operand(1, i), operand(2, i));
      if (is_real(array(0).element())) results[i] = nearest_in(node_.element, results[i]);
    }
    return results;
  }
  Numbers operator()(const Reduce& reduce) const {
    const bool is_sum = reduce.kind == Reduce::Kind::sum;
    const Function combine{is_sum ? Function::Kind::add : Function::Kind::max};
    Numbers totals(node_.count(),
                   is_sum || node_.element == Element::boolean ? 0 : nearest_in(node_.element, -INFINITY));
    int64_t next = 0;
    View::dense(node_.shape).broadcast(array(0).shape()).for_each_offset([&](int64_t total) {
      totals[total] = combine(totals[total], array(0)[next++], 0);
    });
    for (Number& total : totals) total *= reduce.scale;
    return totals;
  }
  Numbers operator()(const Resample& resample) const {
    const int64_t inner = count_of({node_.shape.begin() + resample.axis + 1, node_.shape.end()}),
                  extent = node_.shape[resample.axis], taps = array(1).shape()[1];
    Numbers results(node_.count());
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      const int64_t outer = i / inner / extent * array(0).shape()[resample.axis], row = i / inner % extent * taps;
      const auto element = [&](int64_t tap) {
        return array(0)[(outer + static_cast<int64_t>(array(1)[row + tap])) * inner + i % inner];
      };
      if (node_.inputs.size() == 2) results[i] = element(0);
      for (int64_t tap = 0; node_.inputs.size() > 2 && tap < taps; ++tap)
        results[i] += element(tap) * array(2)[row + tap];
    }
    return results;
  }
  Numbers operator()(const Concat& concat) const {
    Numbers results(node_.count());
    Shape starts(node_.rank());
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      int64_t next = 0;
      View::dense(node_.shape)
          .sliced(starts, Shape(node_.rank(), 1), array(i).shape())
          .for_each_offset([&](int64_t at) { results[at] = array(i)[next++]; });
      starts[concat.axis] += array(i).shape()[concat.axis];
    }
    return results;
  }
  Numbers operator()(const Transpose& transpose) const { return read(0, view(0).transposed(transpose.order)); }
  Numbers operator()(const Slice& slice) const {
    return read(0, view(0).sliced(slice.starts, slice.steps, node_.shape));
  }
  /// Of the other kinds, only a reshape is ever folded.
  Numbers operator()(const auto&) const { return array(0).numbers(); }

 private:
  const Array& array(size_t input) const { return graph_[node_.inputs[input]].as<Literal>()->array; }
  View view(size_t input) const { return View::dense(array(input).shape()); }
  Numbers read(size_t input, const View& part) const {
    Numbers numbers;
    part.for_each_offset([&](int64_t offset) { numbers.push_back(array(input)[offset]); });
    return numbers;
  }

  const Graph& graph_;
  const Node& node_;
};

/// Larger ones are left to the prepare stages, which are many times faster.
bool is_folded(const Graph& graph, const Node& node) {
  // The integers of a quantized constant stay as they are, for the layer that reads them.
  if (node.is(Function::Kind::dequantize)) return false;
  constexpr int64_t small = 1 << 12;
  bool is_small = node.count() <= small, has_integers = !is_real(node.element);
  for (const Id input : node.inputs) {
    if (!graph[input].as<Literal>()) return false;
    is_small &= graph[input].count() <= small;
    has_integers |= !is_real(graph[input].element) && !node.as<Resample>();
  }
  // Views of large filters are left too.
  if (node.element == Element::i8 && !node.as<Map>() && !node.as<Reduce>()) has_integers = false;
  return !node.inputs.empty() && !node.as<Layer>() && (is_small || has_integers);
}

}  // namespace

std::optional<double> Node::number() const {
  if (!as<Literal>() || count() != 1) return std::nullopt;
  return static_cast<double>(as<Literal>()->array[0]);
}

Id Graph::add(Node node) {
  if (nodes.size() > 16 * limits::model_nodes)
    fail(Fault::unsupported, "the model comes to more than the limit of {} primitives", 16 * limits::model_nodes);
  if (node.count() == 0 && !node.as<Input>() && !node.as<Literal>())
    return literal(Array(node.element, node.shape, ""));
  if (is_folded(*this, node)) {
    reserve_literal(node.count() * (node.as<Resample>() ? nodes[node.inputs[1]].shape[1] : 1));
    if (node.as<Reduce>()) reserve_literal(nodes[node.inputs[0]].count());
    return literal(Array::of(node.element, node.shape, std::visit(Folder(*this, node), node.op)));
  }
  if (!node.as<Literal>() && !scalar_of(node.element))
    fail(Fault::unsupported, "only constants may have the type {}", name_of(node.element));
  for (const Id input : node.inputs) node.phase = std::max({node.phase, nodes[input].phase, earliest});
  if (node.origin.empty()) node.origin = origin;
  nodes.push_back(std::move(node));
  return static_cast<Id>(nodes.size() - 1);
}

Id Graph::literal(Array array, std::string name) {
  const Element element = array.element();
  Shape shape = array.shape();
  return add({Literal{std::move(array), std::move(name)}, {}, element, std::move(shape)});
}

void Graph::reserve_literal(int64_t elements) {
  if (elements > largest_literal)
    fail(Fault::unsupported, "working out its {} elements would slow down each compile", elements);
  if (elements > limits::model_literals - literal_elements)
    fail(Fault::unsupported,
         "the model's shapes, indices and other small constants have more than the limit of {} elements",
         limits::model_literals);
  literal_elements += elements;
}

std::vector<Ids> Graph::readers() const {
  std::vector<Ids> all(nodes.size());
  for (Id id = static_cast<Id>(nodes.size()) - 1; id >= 0; --id) {
    if (all[id].empty() && std::ranges::count(outputs, id) == 0) continue;
    for (const Id input : nodes[id].inputs) all[input].push_back(id);
  }
  return all;
}

}  // namespace cj::graph
