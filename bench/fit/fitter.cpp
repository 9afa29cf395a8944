#include "bench/fit/fitter.h"

#include <fmt/format.h>

#include "templates/operators.h"

namespace cj::fit {
namespace {

constexpr std::array names{
#define PRICE(name, general) #name,
#include "templates/plan/prices.def"
#undef PRICE
};
using Gradient = std::array<double, names.size()>;  // by the logarithm of each price

/// Nothing if the schedule has been refused since it was timed.
std::optional<Cost> cost_of(const Problem& problem, const std::string& schedule, Target target,
                            const Machine& machine) {
  target.machine = &machine;
  try {
    return problem.plans(target, {.schedule = schedule}).front().cost;
  } catch (const Error&) {
    return std::nullopt;
  }
}

double best_seconds(const Timed& timed) { return std::ranges::min(timed.runs, {}, &Timed::Run::seconds).seconds; }

/// A timed plan's counts, priced again and again.
class Sample {
 public:
  Sample(Cost cost, double regret) : regret(regret), cost_(std::move(cost)) {}

  void price(const Machine& machine) {
    for (Cost::Step& step : cost_.steps) step.cycles = {};
    for (const Cost::Count& count : cost_.counts) cost_.steps[count.step].cycles[count.side] += count.cycles(machine);
    estimate = std::log(cost_.cycles());
  }

  /// Adds `weight` times the gradient of the estimate.
  void differentiate(const Machine& machine, double weight, Gradient& gradient) {
    weight /= std::exp(estimate);
    for (Cost::Step& step : cost_.steps) {
      const double all = Cost::overlapped(step.cycles);
      for (double& side : step.cycles) side = all > 0 ? weight * side * side / (all * all) : 0;
    }
    for (const Cost::Count& count : cost_.counts) {
      const double slope = cost_.steps[count.step].cycles[count.side] * count.cycles(machine);
      for (const Price price : count.prices) gradient[static_cast<size_t>(price)] += slope;
    }
  }

  double regret, estimate = 0;  // logarithms

 private:
  Cost cost_;
};

class Fitter {
 public:
  Fitter(std::span<const Timed> timed, const Target& target) : timed_(timed), target_(target) {
    for (const Timed& one : timed) problems_.push_back(parse_problem(one.problem));
    count();
  }

  /// Adam's method, on the logarithms of the prices that multiply counts.
  void descend() {
    constexpr int steps = 120;
    Gradient mean{}, square{};
    for (int step = 0; step < steps; ++step) {
      Gradient gradient{};
      loss(&gradient);
      for (size_t i = 1; i < first_shape; ++i) {
        mean[i] += 0.2 * (gradient[i] - mean[i]);
        square[i] += (gradient[i] * gradient[i] - square[i]) / std::min(step + 1, 50);
        machine.prices[i] *= std::exp(-0.08 * (steps - step) / steps * mean[i] / (std::sqrt(square[i]) + 1e-9));
      }
    }
  }

  /// Tries each of the others at a larger and a smaller value.
  void probe(double factor) {
    double least = loss();
    for (size_t i = first_shape; i < names.size(); ++i) {
      const double before = machine.prices[i];
      double best = before;
      for (const double tried : {before * factor, before / factor}) {
        machine.prices[i] = tried;
        count();
        if (const double now = loss(); now < least) {
          least = now;
          best = tried;
          break;
        }
      }
      machine.prices[i] = best;
    }
    count();
  }

  Machine machine;

 private:
  static constexpr auto first_shape = static_cast<size_t>(Price::latency);

  void count() {
    samples_.assign(timed_.size(), {});
#pragma omp parallel for schedule(dynamic, 16)
    for (size_t i = 0; i < timed_.size(); ++i) {
      const double best = best_seconds(timed_[i]);
      for (const auto& [schedule, seconds] : timed_[i].runs) {
        if (std::optional<Cost> cost = cost_of(*problems_[i], schedule, target_, machine))
          samples_[i].emplace_back(std::move(*cost), std::log(seconds / best));
      }
    }
  }

  /// The loss has three terms: the regret of a choice that is blurred so that it has a gradient, the errors of the
  /// estimates relative to each other, and the distance from the general prices.
  double loss(Gradient* gradient = nullptr) {
    constexpr double distance_weight = 0.05;
    double total = 0;
    for (std::vector<Sample>& samples : samples_) total += loss_of(samples, gradient);
    for (size_t i = 0; i < names.size(); ++i) {
      const double distance = std::log(machine.prices[i] / general_machine.prices[i]);
      total += distance_weight * distance * distance;
      if (gradient) (*gradient)[i] += 2 * distance_weight * distance;
    }
    return total;
  }

  double loss_of(std::vector<Sample>& samples, Gradient* gradient) const {
    constexpr double sharpness = 50, error_weight = 1.5;
    double least = INFINITY;
    for (Sample& sample : samples) {
      sample.price(machine);
      least = std::min(least, sample.estimate);
    }
    const auto odds = [&](const Sample& sample) { return std::exp(sharpness * (least - sample.estimate)); };
    const auto harm = [](const Sample& sample) { return sample.regret * (1 + 2 * std::min(sample.regret, 0.5)); };
    const auto weight = [](const Sample& sample) { return std::exp(-sample.regret); };
    double all_odds = 0, all_harm = 0, all_weight = 0, all_error = 0;
    for (const Sample& sample : samples) {
      all_odds += odds(sample);
      all_harm += odds(sample) * harm(sample);
      all_weight += weight(sample);
      all_error += weight(sample) * (sample.estimate - sample.regret);
    }
    double total = 0;
    for (Sample& sample : samples) {
      const double chance = odds(sample) / all_odds, share = error_weight * weight(sample) / all_weight,
                   error = sample.estimate - sample.regret - all_error / all_weight;
      total += chance * harm(sample) + share * error * error;
      if (gradient)
        sample.differentiate(machine, 2 * share * error - sharpness * chance * (harm(sample) - all_harm / all_odds),
                             *gradient);
    }
    return total;
  }

  std::span<const Timed> timed_;
  Target target_;
  std::vector<std::unique_ptr<const Problem>> problems_;
  std::vector<std::vector<Sample>> samples_;
};

}  // namespace

Regret Regret::of(std::span<const Timed> problems, const std::function<size_t(const Timed&)>& choose) {
  Regret regret;
  for (const Timed& timed : problems) {
    const double own = timed.runs[choose(timed)].seconds / best_seconds(timed);
    regret.mean *= std::pow(own, 1 / real(std::ssize(problems)));
    if (own > regret.worst) regret = {regret.mean, own, timed.problem};
  }
  return regret;
}

Regret Regret::of(std::span<const Timed> problems, const Target& target, const Machine& machine) {
  return of(problems, [&](const Timed& timed) {
    const std::unique_ptr<const Problem> problem = parse_problem(timed.problem);
    std::vector<double> estimates;
    for (const Timed::Run& run : timed.runs) {
      const std::optional<Cost> cost = cost_of(*problem, run.schedule, target, machine);
      estimates.push_back(cost ? cost->cycles() : INFINITY);
    }
    return static_cast<size_t>(std::ranges::min_element(estimates) - estimates.begin());
  });
}

Machine fitted(std::span<const Timed> problems, const Target& target, int sweeps) {
  Fitter fitter(problems, target);
  fitter.descend();
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    fitter.probe(sweep < 2 ? 1.4 : 1.15);
    fitter.descend();
  }
  return fitter.machine;
}

std::string spell_row(std::string_view family, const Target& target, const Machine& machine) {
  std::string text, line = fmt::format("Family{{\"{}\", {}, {{", family, target.vector_bytes);
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::abs(machine.prices[i] / general_machine.prices[i] - 1) < 1e-3) continue;
    const std::string entry = fmt::format("{{{}, {:.4g}}},", names[i], machine.prices[i]);
    if (line.size() + entry.size() >= 120) text += std::exchange(line, " ") + '\n';
    line += ' ' + entry;
  }
  return text + line + "\n}},\n";
}

}  // namespace cj::fit
