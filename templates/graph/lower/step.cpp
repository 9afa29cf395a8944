#include "templates/graph/lower/step.h"

#include <fmt/format.h>

#include "templates/operators.h"
#include "templates/problem/signature.h"

namespace cj::graph {
namespace {

std::unique_ptr<const Problem> problem_on(const Layer& layer, const std::vector<Place>& places) {
  // The rows of a matrix are the positions along one spatial axis.
  const auto strides = [&](std::string_view name, const Place& place) {
    const Shape& given = place.view.strides;
    return fmt::format(" {}.strides={}", name,
                       spell(given.size() > 2 ? given
                             : name == "w"    ? Shape{given[0], given[1], 0}
                                              : Shape{0, given[1], given[0]}));
  };
  const Shape& shape = places[0].view.shape;
  std::string text = fmt::format(
      "{} input={}{}{}{}{}{}", layer.name, spell(shape.size() > 2 ? shape : Shape{1, shape[1], shape[0]}), layer.keys,
      layer.padding, spell_activation(layer.activation), strides("x", places[0]), strides("y", places.back()));
  if (layer.is_convolution()) text += strides("w", places[1]);
  for (size_t i = 0; i < layer.prologue_operands; ++i) text += strides(prologue_operands.at(i), places[2 + i]);
  if (layer.has_bias) text += " bias=1";
  if (layer.has_residual) text += " residual=1" + strides("residual", places.end()[-2]);
  return parse_problem(text);
}

std::unique_ptr<const Problem> problem_on(Loop loop, const std::vector<Place>& places) {
  for (size_t i = 0; const auto& [storage, view] : places) loop.operands[i++].view = {view.shape, view.strides};
  return problem_of(std::move(loop));
}

}  // namespace

Step Step::described() && {
  problem = std::visit([&](const auto& kind) { return problem_on(kind, places); }, work);
  return std::move(*this);
}

bool Step::reads(size_t storage) const {
  return std::ranges::count(places.begin(), places.end() - 1, storage, &Place::storage) > 0;
}

Step step_of(Loop loop, std::vector<Place> places, const std::vector<Storage>& storages, Id node) {
  for (const Place& place : places) loop.operands.push_back({storages[place.storage].scalar});
  const ir::Phase phase = storages[places.back().storage].phase;
  return Step{std::move(loop), std::move(places), phase, node}.described();
}

}  // namespace cj::graph
