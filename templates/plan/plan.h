// Plans are trees. A solver takes a problem and declines it, or returns plans, which may hold plans for smaller
// problems. The same solver serves the search for the best plans and the reading of a given schedule.
#pragma once

#include <memory>
#include <optional>

#include "templates/plan/cost.h"
#include "templates/plan/schedule.h"

namespace cj {

/// What a solver is asked for: its best plans, or the one that a schedule spells.
struct Query {
  size_t limit = 1;
  std::optional<std::string_view> schedule{};
  bool is_shown = false;  // also fill in `problem`, and a variant's `parts`

  /// The same for each of the parts that a solver joins.
  std::vector<Query> for_parts(size_t count) const;
  /// The same for a solver whose plans go through `as_group`.
  std::vector<Query> for_group(size_t count) const;
  /// Whether a solver has an objection. That is an error if it was given the schedule.
  bool declines(const char* objection) const;
};

/// A plan without its code.
struct Outline : Candidate {
  std::string title, problem;
  Cost cost;           // includes the parts
  double repeats = 1;  // for each run of the plan above
  std::vector<Outline> parts;

  /// `own` is the work beside the parts.
  static Outline of(std::string title, Cost own, std::vector<Outline> parts);
};

/// `Memory` says where the problem's tensors are, in the program that is being written.
template <class Memory>
struct Plan : Outline {
  using Write = std::function<void(const Memory&)>;
  Write write;
};
/// The best comes first.
template <class Memory>
using Plans = std::vector<Plan<Memory>>;

/// Plans that hold one plan for each part: the best of each together, then the second best of each, and so on.
/// `write` gets the memory, and the `write` of each part's plan.
template <class Memory, class Inner, class Write>
Plans<Memory> compose(const std::string& title, const Cost& own, const std::vector<Plans<Inner>>& parts, Write write) {
  if (std::ranges::any_of(parts, &Plans<Inner>::empty)) return {};
  const auto shared = std::make_shared<const Write>(std::move(write));
  Plans<Memory> plans(std::ranges::max_element(parts, {}, &Plans<Inner>::size)->size());
  for (size_t i = 0; i < plans.size(); ++i) {
    std::vector<Outline> outlines;
    std::vector<typename Plan<Inner>::Write> writers;
    for (const Plans<Inner>& part : parts) {
      outlines.push_back(part[std::min(i, part.size() - 1)]);
      writers.push_back(part[std::min(i, part.size() - 1)].write);
    }
    plans[i] = {Outline::of(title, own, std::move(outlines)),
                [shared, writers](const Memory& memory) { (*shared)(memory, writers); }};
  }
  return plans;
}

/// The same around a single part.
template <class Memory, class Inner, class Write>
Plans<Memory> wrap(const std::string& title, const Cost& own, Plans<Inner> part, Write write) {
  std::vector<Plans<Inner>> parts;
  parts.push_back(std::move(part));
  return compose<Memory>(title, own, parts, [write = std::move(write)](const Memory& memory, const auto& writers) {
    write(memory, writers.front());
  });
}

/// Plans of several parts that may themselves be one part of another plan have their schedules enclosed.
template <class Memory>
Plans<Memory> as_group(Plans<Memory> plans) {
  for (Plan<Memory>& plan : plans) plan.schedule = std::string(group_begin) + plan.schedule + std::string(group_end);
  return plans;
}

/// The plans of a solver whose schedules start with `prefix`. There are none if the query has another schedule.
template <class Memory, class Solve>
Plans<Memory> ask(std::string_view prefix, Query query, const Solve& solve) {
  if (query.schedule && !query.schedule->starts_with(prefix)) return {};
  if (query.schedule) query.schedule->remove_prefix(prefix.size());
  Plans<Memory> plans = solve(query);
  for (Plan<Memory>& plan : plans) plan.schedule.insert(0, prefix);
  return plans;
}

/// Keeps the best of both.
template <class Memory>
void merge(Plans<Memory>& best, Plans<Memory> more, const Query& query) {
  std::ranges::move(more, std::back_inserter(best));
  std::ranges::stable_sort(best, {}, &Candidate::cycles);
  best.resize(std::min(query.limit, best.size()));
}

}  // namespace cj
