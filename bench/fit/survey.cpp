#include "bench/fit/survey.h"

#include <random>
#include <set>

#include "runtime/jit/specializer.h"
#include "runtime/tools/measure/timing.h"

namespace cj::fit {

std::vector<std::string> sample_schedules(const Problem& problem, const Target& target, size_t count) {
  const std::vector<Candidate> ranking = problem.candidates(target, 2000);
  const auto within = [&](double factor) {
    return static_cast<size_t>(std::ranges::upper_bound(ranking, factor * ranking[0].cycles, {}, &Candidate::cycles) -
                               ranking.begin());
  };
  std::vector<std::string> sample;
  const auto add = [&](const std::string& schedule) {
    if (sample.size() < count && std::ranges::count(sample, schedule) == 0) sample.push_back(schedule);
  };
  add(ranking[0].schedule);
  Target general = target;
  general.machine = nullptr;
  add(problem.candidates(general, 1).front().schedule);
  std::set<std::string_view> variants;
  for (size_t i = 0; i < within(30); ++i) {
    if (variants.insert(variant_name(ranking[i].schedule)).second) add(ranking[i].schedule);
  }
  // Each doubling of the rank gets as many as the one before.
  std::mt19937 generator(problem.canonical().size());
  const auto plausible = static_cast<double>(std::max(within(2), std::min(count, within(4))));
  for (size_t tries = 0; tries < 50 * count; ++tries)
    add(ranking[static_cast<size_t>(std::pow(plausible + 1, generator() * 0x1p-32)) - 1].schedule);
  for (size_t i = 0; i < within(30); ++i) add(ranking[i].schedule);
  return sample;
}

Timed time_schedules(const Problem& problem, const std::vector<std::string>& schedules, Options options) {
  constexpr size_t period = 65521;  // a prime; drawing every number would take longer than the timing
  constexpr double turn_seconds = 5e-4, hopeless_seconds = 0.05;
  Timed timed{problem.canonical()};
  std::vector<std::shared_ptr<const Kernel>> kernels;
  size_t bytes = 0;
  for (const std::string& schedule : schedules) {
    options.schedule = schedule;
    try {
      kernels.push_back(specialize(problem, options));
    } catch (const Error& error) {
      if (error.fault() != Fault::unsupported) throw;
      continue;  // its code is too large, so the JIT passes over it too
    }
    timed.runs.emplace_back(schedule, INFINITY);
    for (const Argument& argument : kernels.back()->arguments)
      bytes = std::max(bytes, argument.is_tensor() ? 0 : argument.bytes());
  }
  // All share the tensors, the packed filter's memory and the scratch.
  const measure::Trial trial(kernels[0], measure::random_tensors(problem, 1, period));
  const measure::GuardedMemory scratch(bytes, cache_line_bytes, measure::GuardedMemory::Side::start),
      packed(bytes, cache_line_bytes, measure::GuardedMemory::Side::start);
  std::vector<void*> pointers = trial.pointers();
  pointers.back() = scratch.data();
  const bool packs = problem.arguments().end()[-2].role == Role::packed;
  if (packs) pointers.end()[-2] = packed.data();

  // They take turns, so that a spell of noise does not fall on one. Later rounds leave out those that are far behind.
  double best = INFINITY;
  for (int round = 0; const double margin : {INFINITY * 1.0, 2.0, 1.3, 1.15}) {
    for (size_t i = 0; i < kernels.size(); ++i) {
      double& seconds = timed.runs[i].seconds;
      if (round > 0 && i > 0 && seconds > std::max(margin * best, round == 1 ? 4 * turn_seconds : 0)) continue;
      if (packs) kernels[i]->execute(ir::Phase::prepare, pointers.data());
      const auto run = [&] { kernels[i]->execute(ir::Phase::run, pointers.data()); };
      seconds = std::min(seconds, measure::seconds_of(run));
      if (seconds < std::min(4 * best, hopeless_seconds))
        seconds = std::min(
            seconds, seconds < turn_seconds ? measure::fastest_seconds(run, turn_seconds) : measure::seconds_of(run));
      best = std::min(best, seconds);
    }
    if (++round > 1 && best > hopeless_seconds) break;
  }
  return timed;
}

}  // namespace cj::fit
