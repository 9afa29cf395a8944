#include "runtime/tools/tune/rematch.h"

#include <algorithm>
#include <cmath>

namespace cj::tune {
namespace {

constexpr int places = 3, least_pairs = 3, most_pairs = 40;  // pairs at each place
constexpr double least_gain = 0.01;

Timing timing_of(const std::string& schedule, const std::vector<double>& runs) {
  const double median = quantile(runs, 0.5);
  return {schedule, median, (quantile(runs, 0.75) - quantile(runs, 0.25)) / median};
}

/// A sign test: the true median lies below this, but for a chance of about 1 in 200.
double upper_bound_of_median(const std::vector<double>& ratios) {
  return quantile(ratios, 0.5 + 1.4 / std::sqrt(static_cast<double>(ratios.size())));
}

}  // namespace

double quantile(std::vector<double> numbers, double share) {
  std::ranges::sort(numbers);
  return numbers[std::min(static_cast<size_t>(share * static_cast<double>(numbers.size())), numbers.size() - 1)];
}

Outcome rematch(Meter& meter, const std::string& holder, const std::string& challenger, double spare) {
  std::vector<double> defended, challenged, cold_ratios, warm_ratios;
  bool has_failed = false;
  // Each goes first in turn.
  const auto ratio = [&](Warmth warmth, std::vector<double>& ratios) {
    const bool leads = ratios.size() % 2 == 0;
    const double first = meter.seconds(leads ? challenger : holder, warmth);
    const double second = meter.seconds(leads ? holder : challenger, warmth);
    has_failed |= std::isinf(leads ? first : second);
    ratios.push_back(std::isinf(first) && std::isinf(second) ? 1 : leads ? first / second : second / first);
    if (warmth == Warmth::warm) return;
    challenged.push_back(leads ? first : second);
    defended.push_back(leads ? second : first);
  };
  if (challenger == holder) {
    while (std::ssize(defended) < places * least_pairs) defended.push_back(meter.seconds(holder, Warmth::cold));
    return {timing_of(holder, defended), timing_of(holder, defended), std::ssize(defended)};
  }

  bool wins_everywhere = true;
  for (int place = 0; place < places && wins_everywhere && !has_failed; ++place) {
    const double end = spare + (meter.seconds_left() - spare) * (places - 1 - place) / (places - place);
    const auto earlier = std::ssize(cold_ratios);
    meter.move();
    for (int pair = 0; pair < most_pairs && !has_failed && (pair < least_pairs || meter.seconds_left() > end); ++pair) {
      ratio(Warmth::cold, cold_ratios);
      if (pair % 2 == 0) ratio(Warmth::warm, warm_ratios);
    }
    wins_everywhere = quantile({cold_ratios.begin() + earlier, cold_ratios.end()}, 0.5) < 1;
  }
  const Timing before = timing_of(holder, defended);
  if (has_failed) return {before, {challenger, INFINITY}};
  // From the ratios, which the drift of the machine leaves alone.
  const Timing after{challenger, before.seconds * quantile(cold_ratios, 0.5), timing_of(challenger, challenged).spread};
  return {before, after, std::ssize(defended),
          wins_everywhere && upper_bound_of_median(cold_ratios) < 1 - least_gain && quantile(warm_ratios, 0.5) <= 1};
}

}  // namespace cj::tune
