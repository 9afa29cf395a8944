#include "templates/graph/lower/prologues.h"

#include <fmt/format.h>

#include <algorithm>

#include "templates/problem/signature.h"

namespace cj::graph {
namespace {

bool takes_prologue(const Step& step) {
  const Layer* const layer = std::get_if<Layer>(&step.work);
  return layer && layer->name == "conv" && !layer->has_scale() && step.phase == ir::Phase::run;
}

/// The operand that can stand for x. If none lies as the result does, the map has a layout to change too.
std::optional<size_t> main_operand(const Step& step) {
  const Loop* const loop = std::get_if<Loop>(&step.work);
  const auto inputs = std::span(step.places).first(step.places.size() - 1);
  if (!loop || loop->kind != Loop::Kind::map || step.phase != ir::Phase::run ||
      loop->arithmetic() != ir::arithmetic_of(loop->operands.back().scalar) ||
      inputs.size() > prologue_operands.size() + 1 ||
      std::ranges::count(loop->operands, loop->operands.back().scalar, &Loop::Operand::scalar) <
          std::ssize(loop->operands))
    return std::nullopt;
  const View& result = step.places.back().view;
  const auto found = std::ranges::find_if(inputs, [&](const Place& input) {
    return input.view.shape == result.shape && input.view.fastest() == result.fastest() &&
           input.view.span() >= result.span();
  });
  return found == inputs.end() ? std::nullopt : std::optional<size_t>(found - inputs.begin());
}

Step fused(const Step& map, size_t main, Step convolution) {
  Expression expression = std::get<Loop>(map.work).expression;
  for (Expression::Step& step : expression.steps) {
    if (auto* const operand = std::get_if<Expression::Operand>(&step))
      operand->number = operand->number == main ? 0 : operand->number == 0 ? main : operand->number;
  }
  std::vector<Place> inputs(map.places.begin(), map.places.end() - 1);
  std::swap(inputs[0], inputs[main]);
  for (Place& input : inputs) input.view = input.view.broadcast(map.places.back().view.shape);

  Layer& layer = std::get<Layer>(convolution.work);
  layer.keys += fmt::format(" prologue={}", expression.spell());
  layer.prologue_operands = inputs.size() - 1;
  convolution.places[0] = inputs[0];
  convolution.places.insert(convolution.places.begin() + 2, inputs.begin() + 1, inputs.end());
  return std::move(convolution).described();
}

}  // namespace

Steps fuse_prologues(Steps steps) {
  std::vector<int> uses(steps.storages.size());
  for (const Step& step : steps.steps) {
    for (const Place& place : step.places) ++uses[place.storage];
  }
  std::vector<Step*> writers(steps.storages.size());
  for (Step& step : steps.steps) {
    writers[step.places.back().storage] = &step;
    if (!takes_prologue(step)) continue;
    const Place x = step.places[0];
    Step* const map = writers[x.storage];
    if (!map || map->places.back() != x || uses[x.storage] != 2 ||
        steps.storages[x.storage].kind != Storage::Kind::temporary)
      continue;
    if (const std::optional<size_t> main = main_operand(*map)) {
      step = fused(*map, *main, step);
      map->problem = nullptr;
    }
  }
  std::erase_if(steps.steps, [](const Step& step) { return !step.problem; });
  return steps;
}

}  // namespace cj::graph
