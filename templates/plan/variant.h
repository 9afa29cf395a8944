// The choice among an operator's algorithms.
#pragma once

#include <cstring>

#include "compiler/target/target.h"
#include "templates/plan/schedule.h"

namespace cj {

/// One algorithm for a `Subject`, which it writes at a `Site`. It may use as many tasks as the target has threads.
template <class Subject, class Site>
struct Variant {
  std::string_view name;
  std::span<const Knob> knobs;
  std::vector<Settings> (*propose)(const Subject&, const Target&);
  /// Declines any settings that `build` cannot follow, since users may write schedules too.
  Estimate (*estimate)(const Subject&, const Target&, const Settings&);
  void (*build)(const Subject&, const Site&, const Settings&);

  /// From a class whose `Choice` has one integer for each of its `knobs`.
  template <class Plan>
  static constexpr Variant of(std::string_view name) {
    using Choice = typename Plan::Choice;
    static_assert(sizeof(Choice) == Plan::knobs.size() * sizeof(int64_t) && Plan::knobs.size() < max_knobs);
    constexpr auto propose = [](const Subject& subject, const Target& target) {
      std::vector<Settings> all;
      for (const Choice& choice : Plan::propose(subject, target))
        std::memcpy(all.emplace_back().data(), &choice, sizeof choice);
      return all;
    };
    constexpr auto estimate = [](const Subject& subject, const Target& target, const Settings& settings) {
      return Plan(subject, target, leading<Choice>(settings)).estimate();
    };
    constexpr auto build = [](const Subject& subject, const Site& site, const Settings& settings) {
      Plan(subject, site.target, leading<Choice>(settings)).build(site);
    };
    return {name, Plan::knobs, propose, estimate, build};
  }
};

/// The variants for one subject. The first takes any size, and the others need not guard their arithmetic on sizes.
template <class Subject, class Site>
class Menu {
 public:
  using Entry = Variant<Subject, Site>;
  Menu(const Subject& subject, std::vector<const Entry*> variants)
      : subject_(subject), variants_(std::move(variants)) {}

  std::vector<Candidate> candidates(const Target& target, size_t limit) const {
    std::vector<std::tuple<double, size_t, Settings>> ranking;
    const Workload load = subject_.workload(target);
    for (const int64_t tasks : load.task_counts(target.threads)) {
      for (size_t number = 0; number < (load.is_ordinary ? variants_.size() : 1); ++number) {
        const Entry& variant = *variants_[number];
        const Target shared = with_threads(target, tasks);
        for (Settings& settings : variant.propose(subject_, shared)) {
          settings[variant.knobs.size()] = tasks;
          const Estimate expected = variant.estimate(subject_, shared, settings);
          if (!expected.objection) ranking.emplace_back(expected.cycles + load.forking(tasks), number, settings);
        }
      }
    }
    std::ranges::sort(ranking);
    ranking.erase(std::unique(ranking.begin(), ranking.end()), ranking.end());

    std::vector<Candidate> best;
    for (const auto& [cycles, number, settings] : std::span(ranking).first(std::min(limit, ranking.size()))) {
      best.push_back({spell_schedule(variants_[number]->name, knobs_of(*variants_[number], target), settings), cycles});
    }
    return best;
  }

  bool offers(std::string_view schedule) const {
    return std::ranges::count(variants_, variant_name(schedule), &Entry::name) > 0;
  }

  /// Throws if the schedule is malformed or does not suit the subject.
  void build(Site site, std::string_view schedule) const {
    std::vector<std::string_view> names(variants_.size());
    std::ranges::transform(variants_, names.begin(), &Entry::name);
    const size_t number = parse_variant(schedule, names);
    const Entry& variant = *variants_[number];
    const Settings settings = parse_settings(schedule, knobs_of(variant, site.target));
    const auto refuse = [](const char* objection) {
      if (objection) fail(Fault::invalid, "it does not suit this problem: {}", objection);
    };
    const int64_t tasks = std::max<int64_t>(settings[variant.knobs.size()], 1);
    if (tasks > site.target.threads) refuse("it has more tasks than there are threads");
    site.target.threads = tasks;
    const Workload load = subject_.workload(site.target);
    if (number > 0 && !load.is_ordinary)
      refuse("this variant does not take empty or enormous sizes, or half types on a CPU");
    refuse(variant.estimate(subject_, site.target, settings).objection);
    if (!load.is_idle) site.builder.with_temporary_memory([&] { variant.build(subject_, site, settings); });
  }

 private:
  static std::vector<Knob> knobs_of(const Entry& variant, const Target& target) {
    std::vector<Knob> knobs(variant.knobs.begin(), variant.knobs.end());
    if (!target.is_gpu()) knobs.push_back({"tasks"});
    return knobs;
  }
  static Target with_threads(Target target, int64_t threads) {
    target.threads = threads;
    return target;
  }

  const Subject& subject_;
  std::vector<const Entry*> variants_;
};

}  // namespace cj
