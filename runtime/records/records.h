// Tuning records: schedules with their timings, one JSON object to a line. docs/tuning.md has the format.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/options/options.h"
#include "runtime/records/json_fields.h"

namespace cj {

class Problem;

inline constexpr const char* sparse_is_not_tuned = "the best schedule for format=csr depends on the data";

/// What a timing holds for.
struct Hardware {
  std::string processor, backend, isa;
  std::int64_t l1_bytes = 0, l1_ways = 0, l2_bytes = 0;  // of a CPU
  std::int64_t multiprocessors = 0;                      // of a GPU
  std::int64_t threads = 1;

  static Hardware of(const Options& options);
  /// For options of its back end and instruction set, on a host that may lack it.
  void apply_to(Options& options) const;
  std::string describe() const;
  bool operator==(const Hardware&) const = default;
};

struct Timing {
  std::string schedule;
  double seconds = 0;  // the median
  double spread = 0;   // the distance between the quartiles, over the median
};

struct Record {
  std::string problem;
  Hardware hardware;
  Timing tuned, untuned;  // alike if nothing beat the cost model's schedule
  std::int64_t runs = 0, candidates = 0;
  std::string date, release;
  std::int64_t round = 1;  // more than that of any record that it was meant to replace, whatever the clocks say
  Extensions extensions = Extensions::none;  // of the instruction set, if the result depends on them
  std::string place;                         // the file and line that it was read from

  bool serves(const Problem& parsed, const Options& options) const;
  /// For code that will not run.
  Options options() const;
  bool has_gained() const { return tuned.schedule != untuned.schedule; }
  double speedup() const { return untuned.seconds / tuned.seconds; }
  /// From the object at this path.
  static Record read(const JsonFields& json, const std::string& at = "");
  std::string spell() const;
  /// For where it is skipped.
  std::string note_on_hardware() const;
  /// Now, in the form that `date` has.
  static std::string current_date();
};

/// The records of any number of files.
class Records {
 public:
  /// Returns the lines that are new and whole, those for a later release too. Skips the others with a note, but
  /// throws if the text is something else altogether.
  std::vector<std::string> add(std::string_view text, const std::string& source);

  /// For any hardware, the latest first.
  std::span<const Record> of(const std::string& problem) const;
  const std::map<std::string, std::vector<Record>>& by_problem() const { return by_problem_; }

  /// One for each kind of line that was skipped in each file.
  const std::vector<std::string>& notes() const { return notes_; }
  const std::vector<std::string>& notes_on_damage() const { return notes_on_damage_; }
  /// The same, and one on the records that suit none of `used`.
  std::vector<std::string> notes_for(const std::vector<Hardware>& used) const;

 private:
  std::map<std::string, std::vector<Record>> by_problem_;
  std::set<std::string, std::less<>> lines_;
  std::vector<std::string> notes_, notes_on_damage_;
};

/// Appends the records that a file lacks, and returns how many. Throws if it is another kind of file.
size_t append_missing(const std::string& path, const std::vector<std::string>& lines);

}  // namespace cj
