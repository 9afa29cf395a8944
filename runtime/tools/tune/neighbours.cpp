#include "runtime/tools/tune/neighbours.h"

#include <fmt/ranges.h>

#include <random>

namespace cj::tune {
namespace {

/// One part of a schedule, whose knobs are known only by their names.
struct Part {
  explicit Part(std::string_view text) : variant(variant_name(text)) {
    if (variant.size() == text.size()) return;
    for (const std::string_view setting : split(text.substr(variant.size() + 1), ',')) {
      const Field field{setting.substr(0, setting.find('=')), setting.substr(setting.find('=') + 1)};
      settings.at(knobs.size()) = field.integer(0);
      knobs.push_back({field.key});
    }
  }

  std::string_view variant;
  std::vector<Knob> knobs;
  Settings settings{};
};

std::vector<int64_t> steps_from(int64_t value) {
  constexpr int64_t most_counted = 16;  // larger numbers are sizes, on which one more has no effect
  const int64_t step = value <= most_counted ? 1 : value / 4;
  std::vector steps{value - step, value + step};
  if (value > 1) steps.push_back(2 * value);
  if (value > 3) steps.push_back(ceil_divide(value, 2));
  std::erase(steps, -1);
  return steps;
}

}  // namespace

std::vector<std::string> neighbours(const std::string& schedule, std::span<const Candidate> donors) {
  const std::vector<std::string_view> parts = split(schedule, '/');
  std::vector<std::string> near, far;
  for (size_t number = 0; number < parts.size(); ++number) {
    const auto with = [&](std::string_view part) {
      std::vector<std::string_view> all = parts;
      all[number] = part;
      return fmt::to_string(fmt::join(all, "/"));
    };
    for (const Candidate& donor : parts.size() > 1 ? donors : donors.first(0)) {
      const std::vector<std::string_view> given = split(donor.schedule, '/');
      if (given.size() == parts.size()) near.push_back(with(given[number]));
    }
    const Part part(parts[number]);
    for (size_t knob = 0; knob < part.knobs.size(); ++knob) {
      for (const int64_t value : steps_from(part.settings[knob])) {
        Settings moved = part.settings;
        moved[knob] = value;
        near.push_back(with(spell_schedule(part.variant, part.knobs, moved)));
        for (const size_t other : {knob - 1, knob + 1}) {
          if (other >= part.knobs.size() || value == 0 || part.settings[other] > 1 << 20) continue;
          Settings traded = moved;
          traded[other] = part.settings[other] * part.settings[knob] / value;
          if (traded[other] > 0) far.push_back(with(spell_schedule(part.variant, part.knobs, traded)));
        }
      }
    }
  }
  std::mt19937 generator(schedule.size());
  std::ranges::shuffle(near, generator);
  std::ranges::shuffle(far, generator);
  near.insert(near.end(), far.begin(), far.end());
  return near;
}

}  // namespace cj::tune
