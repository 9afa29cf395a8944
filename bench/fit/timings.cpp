#include "bench/fit/timings.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "templates/problem/fields.h"

namespace cj::fit {
namespace {

int64_t number(std::string_view word) { return Field{"a number in the timings", word}.integer(0); }

}  // namespace

std::string Timings::spell() const {
  std::vector<std::string> forms;
  std::string runs;
  for (const auto& [problem, timed] : problems) {
    runs += problem + '\n';
    for (const auto& [schedule, seconds] : timed) {
      runs += fmt::format("{:.0f}", seconds * 1e9);
      for (const std::string_view part : split(schedule, '/')) {
        std::string form, values;
        for (const std::string_view setting : split(part, ',')) {
          const size_t name = std::min(setting.find('='), setting.size() - 1) + 1;
          form += fmt::format("{}{}", form.empty() ? "" : ",", setting.substr(0, name));
          if (name < setting.size()) values += fmt::format(",{}", setting.substr(name));
        }
        if (std::ranges::count(forms, form) == 0) forms.push_back(form);
        runs += fmt::format(" {}{}", std::ranges::find(forms, form) - forms.begin(), values);
      }
      runs += '\n';
    }
  }
  std::string text = fmt::format("cpu {} {} {} {} {} {:d} {:d}\n", cpu.family, name_of(isa), cpu.l1_bytes, cpu.l1_ways,
                                 cpu.l2_bytes, cpu.halves_avx512, cpu.has_distant_l3);
  for (const std::string& form : forms) text += fmt::format("form {}\n", form);
  return text + runs;
}

Timings Timings::parse(std::string_view text) {
  Timings timings{};
  std::vector<std::string_view> forms;
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> words = split_words(line);
    if (words.empty()) continue;
    if (words[0] == "cpu") {
      timings.isa = static_cast<Isa>(Field{"isa", words.at(2)}.choice(isa_names));
      timings.cpu = {std::string(words[1]), timings.isa,        number(words.at(3)), number(words.at(4)),
                     number(words.at(5)),   words.at(6) == "1", words.at(7) == "1"};
    } else if (words[0] == "form") {
      forms.push_back(words.at(1));
    } else if (std::isdigit(line.front()) == 0) {
      timings.problems.push_back({std::string(line)});
    } else {
      std::vector<std::string> parts;
      for (const std::string_view word : std::span(words).subspan(1)) {
        const std::vector<std::string_view> values = split(word, ',');
        std::string& part = parts.emplace_back();
        for (size_t next = 1; const char letter : forms.at(number(values[0]))) {
          part += letter;
          if (letter == '=') part += values.at(next++);
        }
      }
      timings.problems.at(timings.problems.size() - 1)
          .runs.push_back({fmt::to_string(fmt::join(parts, "/")), static_cast<double>(number(words[0])) / 1e9});
    }
  }
  return timings;
}

}  // namespace cj::fit
