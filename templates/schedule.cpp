#include "templates/schedule.h"

#include <algorithm>

namespace cj {

std::string spell_schedule(std::string_view variant, std::span<const Knob> knobs, const Settings& settings) {
  std::string text(variant);
  for (size_t i = 0; i < knobs.size(); ++i)
    text += fmt::format("{}{}={}", i == 0 ? ':' : ',', knobs[i].name, settings[i]);
  return text;
}

size_t parse_variant(std::string_view schedule, Words variants) {
  const std::string_view name = schedule.substr(0, schedule.find(':'));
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
    const Field field = fields.require(knobs[i].name);
    settings[i] = field.integer(knobs[i].least);
    if (settings[i] > knobs[i].most) field.reject(fmt::format("is out of range: the most is {}", knobs[i].most));
  }
  return settings;
}

}  // namespace cj
