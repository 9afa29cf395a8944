#include "runtime/tools/cli/outline.h"

namespace cj::cli {
namespace {

Json node(const std::string& title, double cycles, double repeats) {
  return {{"title", title}, {"cycles", cycles}, {"repeats", repeats}, {"parts", Json::array()}};
}

/// The steps of a node's own work come first among its parts, with those of one name added up.
Json tree_of(const Outline& outline) {
  Json tree = node(outline.title, outline.cycles, outline.repeats);
  if (!outline.problem.empty()) tree["problem"] = outline.problem;
  Json& parts = tree["parts"];
  for (const auto& [name, sides] : outline.cost.steps) {
    const double cycles = Cost::overlapped(sides);
    if (!name || cycles == 0) continue;
    const auto same =
        std::find_if(parts.begin(), parts.end(), [name = name](const Json& part) { return part["title"] == name; });
    Json& step = same != parts.end() ? *same : parts.emplace_back(node(name, 0, 1));
    step["cycles"] = step["cycles"].get<double>() + cycles;
  }
  for (const Outline& part : outline.parts) parts.push_back(tree_of(part));
  return tree;
}

void print(const Json& tree, int depth, std::string& text) {
  const double repeats = tree["repeats"], cycles = tree["cycles"];
  text += fmt::format("{:12.0f}  {:{}}", cycles, "", 2 * depth);
  if (repeats != 1) text += repeats == 0 ? "if needed: " : fmt::format("{:.3g} times: ", repeats);
  text += tree["title"].get<std::string>();
  text += tree.contains("problem") ? fmt::format("  on {}\n", tree["problem"].get<std::string>()) : "\n";
  for (const Json& part : tree["parts"]) print(part, depth + 1, text);
}

}  // namespace

Json outline_of(const Problem& problem, std::string_view schedule, const Target& target) {
  const Plans<Operands> plans = problem.plans(target, {.schedule = schedule, .is_shown = true});
  const Outline* root = &plans.front();
  while (root->title.empty()) root = &root->parts.front();  // it only finds the operands
  return tree_of(*root);
}

std::string as_tree(const Json& outline) {
  std::string text = fmt::format("{:>12}\n", "cycles");
  print(outline, 0, text);
  return text;
}

}  // namespace cj::cli
