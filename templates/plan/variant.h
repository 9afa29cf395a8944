// The tips of plans. A variant is one algorithm with some knobs, and `choose` is the solver that picks among them.
#pragma once

#include <cstring>

#include "templates/plan/plan.h"

namespace cj {

/// One algorithm for a `Subject`. It may use as many tasks as the target has threads.
template <class Subject, class Memory>
struct Variant {
  std::string_view name;
  std::span<const Knob> knobs;
  std::vector<Settings> (*propose)(const Subject&, const Target&);
  /// Counts the work, or returns why it declines. Users write schedules too, so any settings may come.
  const char* (*estimate)(const Subject&, const Target&, const Settings&, const Tally&);
  /// The plans that it holds, to be shown.
  std::vector<Outline> (*parts)(const Subject&, const Target&, const Settings&);
  void (*build)(const Subject&, const Target&, const Settings&, const Memory&);

  /// From a class with `propose`, `count`, `build` and perhaps `objection`, whose `Choice` has an integer for each of
  /// its `knobs`.
  template <class Algorithm>
  static constexpr Variant of(std::string_view name) {
    using Choice = typename Algorithm::Choice;
    static_assert(sizeof(Choice) == Algorithm::knobs.size() * sizeof(int64_t) && Algorithm::knobs.size() < max_knobs);
    constexpr auto propose = [](const Subject& subject, const Target& target) {
      std::vector<Settings> all;
      for (const Choice& choice : Algorithm::propose(subject, target))
        std::memcpy(all.emplace_back().data(), &choice, sizeof choice);
      return all;
    };
    constexpr auto estimate = [](const Subject& subject, const Target& target, const Settings& settings,
                                 const Tally& tally) {
      const Algorithm algorithm(subject, target, leading<Choice>(settings));
      const char* objection = nullptr;
      if constexpr (requires { algorithm.objection(); }) objection = algorithm.objection();
      if (!objection) algorithm.count(tally);
      return objection;
    };
    constexpr auto parts = [](const Subject& subject, const Target& target, const Settings& settings) {
      if constexpr (requires { &Algorithm::parts; })
        return Algorithm(subject, target, leading<Choice>(settings)).parts();
      return std::vector<Outline>();
    };
    constexpr auto build = [](const Subject& subject, const Target& target, const Settings& settings,
                              const Memory& memory) {
      const Algorithm algorithm(subject, target, leading<Choice>(settings));
      if constexpr (requires { memory.with(subject, target); })
        algorithm.build(memory.with(subject, target));
      else
        algorithm.build(memory);
    };
    return {name, Algorithm::knobs, propose, estimate, parts, build};
  }

  /// On a CPU, the last is the number of tasks.
  std::vector<Knob> knobs_for(const Target& target) const {
    std::vector<Knob> all(knobs.begin(), knobs.end());
    if (!target.is_gpu()) all.push_back({"tasks"});
    return all;
  }
  int64_t tasks(const Settings& settings) const { return std::max<int64_t>(settings[knobs.size()], 1); }
};

/// The first variant takes any size, and the others need not guard their arithmetic on sizes.
template <class Subject, class Memory>
Plans<Memory> choose(const Subject& subject, const std::vector<const Variant<Subject, Memory>*>& variants,
                     const Target& target, const Query& query) {
  const Workload load = subject.workload(target);
  const auto estimate = [&](size_t number, const Settings& settings, Cost& cost) -> const char* {
    const Target shared = target.with_threads(variants[number]->tasks(settings));
    if (shared.threads > target.threads) return "it has more tasks than there are threads";
    if (number > 0 && !load.is_ordinary) return "this variant does not take empty or enormous sizes";
    const Tally tally(cost, shared);
    if (shared.threads > 1) tally.step("fork").add(Price::fork, load.stages);
    return variants[number]->estimate(subject, shared, settings, tally);
  };

  std::vector<std::tuple<double, size_t, Settings>> ranking;
  if (query.schedule) {
    std::vector<std::string_view> names(variants.size());
    std::ranges::transform(variants, names.begin(), &Variant<Subject, Memory>::name);
    const size_t number = parse_variant(*query.schedule, names);
    ranking.emplace_back(0, number, parse_settings(*query.schedule, variants[number]->knobs_for(target)));
  } else {
    Cost cost{.keeps_counts = false};
    for (const int64_t tasks : load.task_counts(target.threads)) {
      for (size_t number = 0; number < (load.is_ordinary ? variants.size() : 1); ++number) {
        for (Settings& settings : variants[number]->propose(subject, target.with_threads(tasks))) {
          settings[variants[number]->knobs.size()] = tasks;
          if (!estimate(number, settings, cost)) ranking.emplace_back(cost.cycles(), number, settings);
        }
      }
    }
    std::ranges::sort(ranking);
    ranking.erase(std::unique(ranking.begin(), ranking.end()), ranking.end());
  }

  const auto kept = std::make_shared<const Subject>(subject);
  Plans<Memory> plans(std::min(query.limit, ranking.size()));
  for (size_t i = 0; Plan<Memory> & plan : plans) {
    const auto* const variant = variants[std::get<size_t>(ranking[i])];
    const Settings& settings = std::get<Settings>(ranking[i]);
    query.declines(estimate(std::get<size_t>(ranking[i++]), settings, plan.cost));
    const Target shared = target.with_threads(variant->tasks(settings));
    plan.title = plan.schedule = spell_schedule(variant->name, variant->knobs_for(target), settings);
    plan.cycles = plan.cost.cycles();
    if constexpr (requires { subject.spelling(); }) plan.problem = query.is_shown ? subject.spelling() : "";
    if (query.is_shown) plan.parts = variant->parts(subject, shared, settings);
    plan.write = [=](const Memory& memory) {
      if (!load.is_idle) memory.builder.with_temporary_memory([&] { variant->build(*kept, shared, settings, memory); });
    };
  }
  return plans;
}

}  // namespace cj
