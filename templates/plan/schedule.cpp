#include "templates/plan/schedule.h"

#include <algorithm>

#include "templates/plan/cost.h"

namespace cj {

std::string spell_schedule(std::string_view variant, std::span<const Knob> knobs, const Settings& settings) {
  std::string text(variant);
  for (size_t i = 0; i < knobs.size(); ++i)
    text += fmt::format("{}{}={}", i == 0 ? ':' : ',', knobs[i].name, settings[i]);
  return text;
}

size_t parse_variant(std::string_view schedule, Words variants) {
  const std::string_view name = variant_name(schedule);
  if (name.starts_with(group_begin))
    fail(Fault::invalid, "'begin' needs a solver before it, and an 'end' after its parts");
  if (const size_t slash = name.find('/'); slash != std::string_view::npos)
    fail(Fault::invalid, "no solver '{}' takes this problem", printable(name.substr(0, slash)));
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

std::vector<std::string_view> schedule_parts(std::string_view schedule, size_t count) {
  std::vector<std::string_view> parts;
  int open_groups = 0;
  for (const std::string_view word : split(schedule, '/')) {
    const bool continues = open_groups > 0 || (!parts.empty() && parts.back().find(':') == std::string_view::npos);
    open_groups += word == "begin" ? 1 : word == "end" ? -1 : 0;
    continues ? parts.back() = {parts.back().begin(), word.end()} : parts.emplace_back(word);
  }
  if (parts.size() == 1) parts.resize(count, schedule);
  if (parts.size() != count) fail(Fault::invalid, "it has {} parts, but this problem needs {}", parts.size(), count);
  return parts;
}

std::vector<int64_t> Workload::task_counts(int64_t threads) const {
  const double affordable = least_cycles / general_machine[Price::fork];
  const auto most = static_cast<int64_t>(std::min(std::max(affordable, 2.0), static_cast<double>(threads)));
  if (most > 1 && affordable < 8) return {1, most};
  return {most};
}

}  // namespace cj
