#include "runtime/records.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/files.h"
#include "templates/problem.h"

namespace cj {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format = 1;
constexpr std::string_view opening = R"({"format":)";

double rounded(double number) { return std::ceil(number * 1e9) / 1e9; }

Json json_of(const Timing& timing) {
  return {{"schedule", timing.schedule}, {"seconds", rounded(timing.seconds)}, {"spread", rounded(timing.spread)}};
}

Timing timing_in(const Json& json) {
  Timing timing{json.at("schedule"), json.at("seconds"), json.at("spread")};
  if (timing.schedule.empty() || timing.seconds <= 0) fail(Fault::invalid, "it has no schedule or no time");
  return timing;
}

Record record_in(const Json& json) {
  const Json& hardware = json.at("hardware");
  const auto size = [&](const char* key) { return hardware.value(key, std::int64_t{0}); };
  // Parsed again, since another release may spell the problem otherwise.
  Record record{parse_problem(json.at("problem").get<std::string>())->canonical(),
                {hardware.at("processor"), hardware.at("backend"), hardware.at("isa"), size("l1_bytes"),
                 size("l1_ways"), size("l2_bytes"), size("multiprocessors"), json.at("threads")},
                timing_in(json.at("tuned")),
                timing_in(json.at("default")),
                json.at("runs"),
                json.at("candidates"),
                json.at("date"),
                json.at("convjit"),
                json.at("round").get<std::int32_t>()};
  const Hardware& read = record.hardware;
  const auto is_size = [](std::int64_t number) { return 0 < number && number < std::int64_t{1} << 32; };
  const bool has_caches = is_size(read.l1_ways) && is_size(read.l1_bytes / read.l1_ways) && is_size(read.l2_bytes);
  if (!is_size(read.threads) || !(read.isa.starts_with("sm_") ? is_size(read.multiprocessors) : has_caches))
    fail(Fault::invalid, "its hardware has no sizes");
  return record;
}

/// Where several lines are skipped for one cause, the first stands for all.
struct Skipped {
  void add(const std::string& note) {
    if (count++ == 0) first = note;
  }
  void report_to(std::vector<std::string>& notes) const {
    if (count > 0) notes.push_back(count == 1 ? first : fmt::format("{}, and {} more", first, count - 1));
  }

  std::string first;
  int count = 0;
};

bool begins_as_record(std::string_view line) {
  line = line.substr(0, line.find('\0'));  // which is what a power cut leaves
  return line.starts_with(opening) || opening.starts_with(line);
}

}  // namespace

Hardware Hardware::of(const Options& options) {
  const Target& target = options.target;
  Hardware hardware{options.processor, std::string(name_of(options.backend)), options.isa};
  if (target.is_gpu()) {
    hardware.multiprocessors = target.gpu.multiprocessors;
    return hardware;
  }
  hardware.l1_bytes = target.l1_bytes;
  hardware.l1_ways = target.l1_ways;
  hardware.l2_bytes = target.l2_bytes;
  hardware.threads = target.threads;
  return hardware;
}

void Hardware::apply_to(Options& options) const {
  options.processor = processor;
  Target& target = options.target;
  if (target.is_gpu()) {
    target.gpu.multiprocessors = std::max<std::int64_t>(multiprocessors, 1);
    return;
  }
  target.l1_bytes = l1_bytes;
  target.l1_ways = l1_ways;
  target.l2_bytes = l2_bytes;
  target.threads = threads;
}

Options Hardware::options() const {
  Options options = parse_options_offline(fmt::format("backend={} isa={}", backend, isa));
  apply_to(options);
  return options;
}

std::string Hardware::describe() const {
  const std::string rest = multiprocessors > 0 ? fmt::format("{} multiprocessors", multiprocessors)
                                               : fmt::format("{} KiB L2, threads={}", l2_bytes >> 10, threads);
  return printable(fmt::format("{}, {} {}, {}", processor, backend, isa, rest));
}

std::string Record::spell() const {
  Json sizes{{"processor", hardware.processor}, {"backend", hardware.backend}, {"isa", hardware.isa}};
  sizes.update(
      hardware.multiprocessors > 0
          ? Json{{"multiprocessors", hardware.multiprocessors}}
          : Json{{"l1_bytes", hardware.l1_bytes}, {"l1_ways", hardware.l1_ways}, {"l2_bytes", hardware.l2_bytes}});
  const Json json{{"format", format},
                  {"problem", problem},
                  {"hardware", sizes},
                  {"threads", hardware.threads},
                  {"tuned", json_of(tuned)},
                  {"default", json_of(untuned)},
                  {"runs", runs},
                  {"candidates", candidates},
                  {"round", round},
                  {"date", date},
                  {"convjit", release}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Record::note_on_hardware() const {
  return fmt::format("{}: skipped a record of other hardware or threads ({})", place, hardware.describe());
}

std::string Record::current_date() {
  const auto now = std::chrono::system_clock::now();
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(now)),
                     now.time_since_epoch() / std::chrono::milliseconds(1) % 1000);
}

std::vector<std::string> Records::add(std::string_view text, const std::string& source) {
  std::vector<std::string> added;
  Skipped damaged, later;
  bool has_record = false, has_other_text = false;
  for (int number = 0; const std::string_view line : lines_of(text)) {
    const std::string place = fmt::format("{}:{}", source, ++number);
    if (split_words(line).empty()) continue;
    if (lines_.contains(line)) {
      has_record = true;
      continue;
    }
    try {
      const Json json = Json::parse(line);
      if (const std::int64_t version = json.at("format"); version > format) {
        later.add(fmt::format("{}: skipped a record of format {}, which needs a later convjit", place, version));
      } else {
        Record record = record_in(json);
        record.place = place;
        // Not by the order of lines, so that files can be joined in any order.
        const auto is_later = [](const Record& a, const Record& b) {
          return std::tie(a.round, a.date, a.tuned.schedule) > std::tie(b.round, b.date, b.tuned.schedule);
        };
        std::vector<Record>& rivals = by_problem_[record.problem];
        rivals.insert(std::ranges::upper_bound(rivals, record, is_later), std::move(record));
      }
    } catch (const Json::exception&) {
      has_other_text |= !begins_as_record(line);
      damaged.add(place + ": skipped a line that is not a whole record");
      continue;
    } catch (const Error& error) {
      later.add(fmt::format("{}: skipped a record that this convjit cannot use ({})", place, error.what()));
    }
    has_record = true;
    added.emplace_back(*lines_.emplace(line).first);
  }
  if (has_other_text && !has_record) fail(Fault::invalid, "'{}' is not a file of tuning records in UTF-8", source);
  damaged.report_to(notes_on_damage_);
  damaged.report_to(notes_);
  later.report_to(notes_);
  return added;
}

std::span<const Record> Records::of(const std::string& problem) const {
  const auto found = by_problem_.find(problem);
  return found == by_problem_.end() ? std::span<const Record>() : found->second;
}

std::vector<std::string> Records::notes_for(const std::vector<Hardware>& used) const {
  Skipped foreign;
  for (const auto& [problem, records] : by_problem_) {
    for (const Record& record : records) {
      if (std::ranges::count(used, record.hardware) == 0) foreign.add(record.note_on_hardware());
    }
  }
  std::vector<std::string> notes = notes_;
  foreign.report_to(notes);
  return notes;
}

size_t append_missing(const std::string& path, const std::vector<std::string>& lines) {
  append_lines(path, {}, Durability::cached);
  Records present;
  present.add(read_file(path), path);
  const std::vector<std::string> missing = present.add(fmt::to_string(fmt::join(lines, "\n")), path);
  append_lines(path, missing, Durability::on_disk);
  return missing.size();
}

}  // namespace cj
