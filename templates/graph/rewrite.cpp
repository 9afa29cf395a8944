#include "templates/graph/rewrite.h"

#include <algorithm>

namespace cj::graph {

Graph rewritten(const Graph& graph, Rule rule) {
  const std::vector<Ids> readers = graph.readers();
  Graph copy{.literal_elements = graph.literal_elements};
  Ids places(graph.nodes.size());
  Shared shared;
  for (Id id = 0; id < std::ssize(graph.nodes); ++id) {
    const bool is_output = std::ranges::count(graph.outputs, id) > 0;
    if (readers[id].empty() && !is_output) continue;
    Node node = graph[id];
    for (Id& input : node.inputs) input = places[input];
    copy.origin = node.origin;
    const Term term{&copy, static_cast<Id>(copy.nodes.size())};
    copy.nodes.push_back(std::move(node));
    places[id] = is_output ? copy.outputs.emplace_back(term.id) : rule(term, shared).value_or(term).id;
    if (readers[id].size() > 1) shared.insert(places[id]);
  }
  return copy;
}

}  // namespace cj::graph
