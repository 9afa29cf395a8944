#include "runtime/tools/cli/page.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/count.h"
#include "templates/plan/cost.h"

namespace cj::cli {
namespace {

using tune::Job;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --default: #9aa3ad; --tuned: #1f77d0; --line: #8884 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em }
h1, td:first-child, code { overflow-wrap: anywhere }
h1 { font-size: 1.6em }
svg { width: 100%; font-size: 13px; fill: currentColor }
.grid { stroke: var(--line) }
.roof { stroke: currentColor; stroke-width: 2; fill: none }
.memory { stroke: currentColor; stroke-dasharray: 4 4; fill: none }
.default { background: var(--default); fill: none; stroke: var(--default); stroke-width: 2 }
.tuned { background: var(--tuned); fill: var(--tuned); fill-opacity: .8 }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
.bar { height: 8px; min-width: 1px; margin: 2px 0 }
table { border-collapse: collapse; width: 100%; table-layout: fixed; font-variant-numeric: tabular-nums }
th, td { padding: .3em .4em; border-bottom: 1px solid var(--line); text-align: right; vertical-align: top }
:is(th, td):nth-child(-n+2) { text-align: left; width: 28% }
code { display: block; font-size: 12px; margin-top: .4em }
</style>
)";
constexpr std::string_view legend = R"(<span class="key default"></span>default, <span class="key tuned"></span>tuned)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : without_controls(text))
    html += std::string_view("&<>\"'").find(letter) == std::string_view::npos ? std::string(1, letter)
                                                                              : fmt::format("&#{};", int{letter});
  return html;
}

/// A logarithmic axis around some numbers, laid between two coordinates.
struct Scale {
  Scale(const std::vector<double>& numbers, double from, double to) : from(from), to(to) {
    const auto [least, most] = std::ranges::minmax(numbers);
    for (int power = static_cast<int>(std::floor(std::log10(least))) - 1; ticks.empty() || ticks.back() < 1.1 * most;
         ++power) {
      for (const int digit : {1, 2, 5}) {
        const double tick = digit * std::pow(10, power);
        if (1.1 * tick < least) ticks.clear();
        if (ticks.empty() || ticks.back() < 1.1 * most) ticks.push_back(tick);
      }
    }
  }
  double operator()(double number) const {
    return from + (to - from) * std::log(number / ticks.front()) / std::log(ticks.back() / ticks.front());
  }

  std::vector<double> ticks;
  double from, to;
};

/// A layer under one schedule.
struct Dot {
  double intensity, rate;  // operations for each byte, and GFLOP/s
};

/// By the operations that the kernel does, where those are fewer than the definition's. Otherwise Winograd's method
/// and skipped padding would seem to pass the processor's peak.
Dot dot_of(const Problem& problem, const Timing& timing, const Target& target) {
  double operations = problem.operations();
  try {
    const double done = target.is_gpu() ? 0 : ir::count_operations(problem.build(timing.schedule, target));
    if (done > 0) operations = std::min(operations, done);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an old record's default may no longer build
  }
  return {operations / tune::tensor_bytes(problem), operations / timing.seconds / 1e9};
}

std::string grid_of(const Scale& x, const Scale& y) {
  std::string svg;
  for (const double number : x.ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
        x(number), y.from, y.to, y.from + 18, number);
  }
  for (const double number : y.ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        y(number), x.from, x.to, x.from - 8, number);
  }
  return svg + fmt::format(R"svg(<text x="{}" y="{}" text-anchor="middle">operations for each byte of the tensors</text>
<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">GFLOP/s</text>)svg",
                           (x.from + x.to) / 2, y.from + 42, (y.from + y.to) / 2);
}

/// The slope of a bandwidth, and then the peak of arithmetic if it is known.
std::string roof_of(std::string_view style, const Scale& x, const Scale& y, double bandwidth, double peak) {
  const double left = std::max(x.ticks.front(), y.ticks.front() / bandwidth);
  const double ridge = std::min(x.ticks.back(), (peak > 0 ? peak : y.ticks.back()) / bandwidth);
  if (left > ridge) return "";  // it passes the plot by
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}{}"/>)", style, x(left), y(left * bandwidth),
                     x(ridge), y(ridge * bandwidth), peak > 0 ? fmt::format("H{}", x.to) : "");
}

std::string roofline(const tune::Results& results, const Target& target) {
  const double memory = results.ceilings.memory_bytes / 1e9;
  double peak = results.ceilings.operations / 1e9, bandwidth = results.ceilings.cache_bytes / 1e9;
  std::vector<std::tuple<std::string, Dot, Dot>> layers;
  std::vector<double> intensities, rates;
  for (const Job& job : results.jobs) {
    const Problem& problem = *job.listed.problem;
    if (!job.record || problem.operations() == 0) continue;
    const Dot untuned = dot_of(problem, job.record->untuned, target),
              tuned = dot_of(problem, job.record->tuned, target);
    layers.emplace_back(escaped(job.label()), untuned, tuned);
    for (const auto& [intensity, rate] : {untuned, tuned}) {
      intensities.push_back(intensity);
      rates.push_back(rate);
      // A layer that outruns a probe shows that the probe fell short.
      if (peak > 0) peak = std::max(peak, rate);
      if (bandwidth > 0) bandwidth = std::max(bandwidth, rate / intensity);
    }
  }
  if (layers.empty()) return "";
  if (peak > 0) intensities.push_back(peak / bandwidth);
  if (peak > 0) rates.push_back(peak);
  const Scale x(intensities, 70, 930), y(rates, 370, 15);
  std::string html = R"(<h2>Roofline</h2><svg viewBox="0 0 960 425" role="img" aria-label="roofline">)" + grid_of(x, y);
  if (bandwidth > 0) html += roof_of("roof", x, y, bandwidth, peak) + roof_of("memory", x, y, memory, peak);
  for (const auto& [label, untuned, tuned] : layers) {
    html += fmt::format(R"(
<g><title>{}: {:.1f} to {:.1f} GFLOP/s</title><circle class="default" cx="{:.1f}" cy="{:.1f}" r="6"/><circle class="tuned" cx="{:.1f}" cy="{:.1f}" r="4"/></g>)",
                        label, untuned.rate, tuned.rate, x(untuned.intensity), y(untuned.rate), x(tuned.intensity),
                        y(tuned.rate));
  }
  html += fmt::format("</svg>\n<p>Each point is a layer: {}. Point at one for its name.", legend);
  if (bandwidth > 0) {
    html += fmt::format(
        " The solid slope is the fastest that data moved in the caches, {:.0f} GB/s, and the dashed one is a copy in "
        "main memory, {:.0f} GB/s.",
        bandwidth, memory);
  }
  if (peak > 0) html += fmt::format(" The level is the fastest arithmetic, {:.0f} GFLOP/s.", peak);
  return html +
         " Multiplications that Winograd's method saves are not counted, so a faster schedule may lie lower.</p>\n";
}

std::string bars(const std::vector<Job>& jobs) {
  double longest = 0;
  for (const Job& job : jobs)
    longest = std::max(longest, job.record ? real(job.listed.count) * job.record->untuned.seconds : 0);
  std::string html =
      fmt::format(R"(<h2>Layers</h2><p>Bars are times with repeats: {}. Open a name for its schedules.</p>
<table><tr><th>name<th>time<th>count<th>default µs<th>tuned µs<th>spread<th>speed-up)",
                  legend);
  for (const Job& job : jobs) {
    html += fmt::format("\n<tr><td><details><summary>{}</summary><code>{}</code>", escaped(job.label()),
                        escaped(job.listed.problem->canonical()));
    if (!job.record) {
      html +=
          fmt::format(R"(</details><td colspan="6">not tuned: {})", job.failure ? escaped(job.failure->what()) : "");
      continue;
    }
    const Timing &untuned = job.record->untuned, &tuned = job.record->tuned;
    const double width = 100 * real(job.listed.count) / longest;
    html +=
        fmt::format(R"(<code>default: {}</code><code>tuned: {}</code></details>
<td><div class="bar default" style="width:{:.1f}%"></div><div class="bar tuned" style="width:{:.1f}%"></div>
<td>{}<td>{:.1f}<td>{:.1f}<td>{:.1f}%<td>{})",
                    escaped(untuned.schedule), escaped(tuned.schedule), width * untuned.seconds, width * tuned.seconds,
                    job.listed.count, untuned.seconds * 1e6, tuned.seconds * 1e6, 100 * tuned.spread,
                    job.record->has_gained() ? fmt::format("<b>{:.2f}</b>", job.record->speedup()) : "–");
  }
  return html + "\n</table>\n";
}

}  // namespace

Totals totals_of(const std::vector<Job>& jobs) {
  Totals totals;
  for (const Job& job : jobs) {
    if (!job.record) continue;
    totals.untuned += real(job.listed.count) * job.record->untuned.seconds;
    totals.tuned += real(job.listed.count) * job.record->tuned.seconds;
  }
  return totals;
}

std::string report_page(const std::string& list_name, const std::string& hardware, const Target& target,
                        const tune::Results& results) {
  std::string html = fmt::format("{0}<title>Tuning of {1}</title>\n<h1>Tuning of {1}</h1>\n<p>{2}</p>\n", head,
                                 escaped(list_name), escaped(hardware));
  if (const auto [untuned, tuned] = totals_of(results.jobs); tuned > 0) {
    html += fmt::format(
        "<p>With repeats and cold filters, the layers take {:.3f} ms by default and {:.3f} ms tuned: "
        "<b>{:.2f} times as fast</b>.</p>\n",
        untuned * 1e3, tuned * 1e3, untuned / tuned);
  }
  return html + roofline(results, target) + bars(results.jobs) + "</html>\n";
}

}  // namespace cj::cli
