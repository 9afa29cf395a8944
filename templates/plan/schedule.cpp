#include "templates/plan/schedule.h"

#include <algorithm>

namespace cj {
namespace {

constexpr double fork_cycles = 5000;  // to start and join the tasks of a stage

}  // namespace

std::string spell_schedule(std::string_view variant, std::span<const Knob> knobs, const Settings& settings) {
  std::string text(variant);
  for (size_t i = 0; i < knobs.size(); ++i)
    text += fmt::format("{}{}={}", i == 0 ? ':' : ',', knobs[i].name, settings[i]);
  return text;
}

size_t parse_variant(std::string_view schedule, Words variants) {
  const std::string_view name = variant_name(schedule);
  const auto found = std::ranges::find(variants, name);
  if (found == variants.end())
    fail(Fault::invalid, "unknown variant '{}'; {}", printable(name), suggestion(name, variants));
  return found - variants.begin();
}

Settings parse_settings(std::string_view schedule, std::span<const Knob> knobs) {
  const size_t colon = schedule.find(':');
  std::vector<std::string_view> parts;
  if (colon != std::string_view::npos) parts = split(schedule.substr(colon + 1), ',');
  std::vector<std::string_view> names(knobs.size());
  std::ranges::transform(knobs, names.begin(), &Knob::name);
  const Fields fields(parts, names);

  Settings settings{};
  for (size_t i = 0; i < knobs.size(); ++i) {
    if (knobs[i].least == 0 && !fields.find(knobs[i].name)) continue;
    const Field field = fields.require(knobs[i].name);
    settings[i] = field.integer(knobs[i].least);
    if (settings[i] > knobs[i].most) field.reject(fmt::format("is out of range: the most is {}", knobs[i].most));
  }
  return settings;
}

std::vector<Candidate> joined_candidates(const std::vector<std::vector<Candidate>>& parts) {
  std::vector<Candidate> joined(std::ranges::max_element(parts, {}, &std::vector<Candidate>::size)->size());
  for (size_t i = 0; i < joined.size(); ++i) {
    for (const std::vector<Candidate>& part : parts) {
      const Candidate& next = part[std::min(i, part.size() - 1)];
      joined[i].schedule += (joined[i].schedule.empty() ? "" : "/") + next.schedule;
      joined[i].cycles += next.cycles;
    }
  }
  return joined;
}

std::vector<std::string_view> schedule_parts(std::string_view schedule, size_t count) {
  std::vector<std::string_view> parts = split(schedule, '/');
  if (parts.size() == 1) parts.resize(count, schedule);
  if (parts.size() != count) fail(Fault::invalid, "it has {} parts, but this problem needs {}", parts.size(), count);
  return parts;
}

std::vector<int64_t> Workload::task_counts(int64_t threads) const {
  const double affordable = least_cycles / fork_cycles;
  const auto most = static_cast<int64_t>(std::min(std::max(affordable, 2.0), static_cast<double>(threads)));
  if (most > 1 && affordable < 8) return {1, most};
  return {most};
}

double Workload::forking(int64_t tasks) const { return tasks > 1 ? fork_cycles * stages : 0; }

}  // namespace cj
