#include "runtime/records/records.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "compiler/cuda/architecture.h"
#include "runtime/host/files.h"
#include "templates/blocks/multiplier.h"
#include "templates/operator/problem.h"
#include "templates/operators.h"

namespace cj {
namespace {

constexpr int format = 1;
constexpr std::string_view opening = R"({"format":)";

/// Up to nine decimals, and the same again for its own result, so that a record which is read back keeps its line.
double rounded(double number) {
  if (number <= 0 || number >= 1e6) return number;  // large numbers have no such decimals to lose
  return std::max(std::round(number * 1e9), 1.0) / 1e9;
}

std::string spell_timing(const Timing& timing) {
  return fmt::format(R"({{"schedule":{},"seconds":{},"spread":{}}})", spell_json(timing.schedule),
                     spell_json(rounded(timing.seconds)), spell_json(rounded(timing.spread)));
}

Timing timing_in(const JsonFields& json, const std::string& at) {
  Timing timing{json.text(at + "/schedule"), json.number(at + "/seconds"), json.number(at + "/spread")};
  if (timing.schedule.empty() || timing.seconds <= 0) fail(Fault::invalid, "it has no schedule or no time");
  return timing;
}

Hardware hardware_in(const JsonFields& json, const std::string& at) {
  const auto text = [&](const char* key) { return json.text(at + "/hardware/" + key); };
  const bool is_gpu = text("isa").starts_with("sm_");
  const auto size = [&](const char* key, bool applies) {
    return applies && json.contains(at + "/hardware/" + key) ? json.integer(at + "/hardware/" + key) : 0;
  };
  Hardware read{text("processor"),
                text("backend"),
                text("isa"),
                size("l1_bytes", !is_gpu),
                size("l1_ways", !is_gpu),
                size("l2_bytes", !is_gpu),
                size("multiprocessors", is_gpu),
                json.integer(at + "/threads")};
  const auto is_size = [](std::int64_t number) { return 0 < number && number < std::int64_t{1} << 32; };
  const bool has_caches = is_size(read.l1_ways) && is_size(read.l1_bytes / read.l1_ways) && is_size(read.l2_bytes);
  if (!is_size(read.threads) || !(is_gpu ? is_size(read.multiprocessors) : has_caches))
    fail(Fault::invalid, "its hardware has no sizes");
  return read;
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
  Hardware hardware{options.processor, std::string(name_of(options.backend)),
                    options.isa.substr(0, options.isa.find('+'))};
  if (target.is_gpu()) {
    hardware.isa = cuda::isa_of(target.gpu.generation);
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

std::string Hardware::describe() const {
  const std::string rest = multiprocessors > 0 ? fmt::format("{} multiprocessors", multiprocessors)
                                               : fmt::format("{} KiB L2, threads={}", l2_bytes >> 10, threads);
  return printable(fmt::format("{}, {} {}, {}", processor, backend, isa, rest));
}

bool Record::serves(const Problem& parsed, const Options& options) const {
  // A schedule that needs no extension may still be the best for real numbers, and is not for integers.
  return hardware == Hardware::of(options) &&
         (extensions == extensions_for(parsed.scalar(), options.target.extensions) ||
          (extensions == Extensions::none && !ir::is_8_bit(parsed.scalar())));
}

Options Record::options() const {
  Options options =
      parse_options_offline(fmt::format("backend={} isa={}{}", hardware.backend, hardware.isa, cj::spell(extensions)));
  if (Gpu& gpu = options.target.gpu; options.target.is_gpu()) {
    gpu = cuda::gpu_of(gpu.generation);  // with all that the generation has, which the record does not name
    options.isa = cuda::isa_of(gpu);
  }
  hardware.apply_to(options);
  return options;
}

Record Record::read(const JsonFields& json, const std::string& at) {
  const std::string isa = at + "/hardware/isa", added = at + "/hardware/extensions";
  // Parsed again, since another release may spell the problem otherwise.
  return {parse_problem(json.text(at + "/problem"))->canonical(),
          hardware_in(json, at),
          timing_in(json, at + "/tuned"),
          timing_in(json, at + "/default"),
          json.integer(at + "/runs"),
          json.integer(at + "/candidates"),
          json.text(at + "/date"),
          json.text(at + "/convjit"),
          json.integer(at + "/round"),
          json.contains(added) ? parse_isa({"isa", json.text(isa) + json.text(added)}).second : Extensions::none};
}

std::string Record::spell() const {
  std::string sizes = hardware.multiprocessors > 0
                          ? fmt::format(R"("multiprocessors":{})", hardware.multiprocessors)
                          : fmt::format(R"("l1_bytes":{},"l1_ways":{},"l2_bytes":{})", hardware.l1_bytes,
                                        hardware.l1_ways, hardware.l2_bytes);
  if (extensions != Extensions::none) sizes += fmt::format(R"(,"extensions":"{}")", cj::spell(extensions));
  return fmt::format(R"({}{},"problem":{},"hardware":{{"processor":{},"backend":{},"isa":{},{}}},"threads":{},)"
                     R"("tuned":{},"default":{},"runs":{},"candidates":{},"round":{},"date":{},"convjit":{}}})",
                     opening, format, spell_json(problem), spell_json(hardware.processor), spell_json(hardware.backend),
                     spell_json(hardware.isa), sizes, hardware.threads, spell_timing(tuned), spell_timing(untuned),
                     runs, candidates, round, spell_json(date), spell_json(release));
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
      const JsonFields json(line);
      if (const std::int64_t version = json.integer("/format"); version > format) {
        later.add(fmt::format("{}: skipped a record of format {}, which needs a later convjit", place, version));
      } else {
        Record record = Record::read(json);
        record.place = place;
        // Not by the order of lines, so that files can be joined in any order.
        const auto is_later = [](const Record& a, const Record& b) {
          return std::tie(a.round, a.date, a.tuned.schedule) > std::tie(b.round, b.date, b.tuned.schedule);
        };
        std::vector<Record>& rivals = by_problem_[record.problem];
        rivals.insert(std::ranges::upper_bound(rivals, record, is_later), std::move(record));
      }
    } catch (const MalformedJson&) {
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
