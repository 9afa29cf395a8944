#include "runtime/jit/tuning.h"

#include <dlfcn.h>

#include <atomic>
#include <cmath>
#include <filesystem>

#include "compiler/support/environment.h"
#include "runtime/host/fork.h"
#include "runtime/host/log.h"
#include "runtime/host/process.h"
#include "runtime/jit/specializer.h"

namespace cj {
namespace {

namespace fs = std::filesystem;

std::atomic<std::uint64_t> generation = 0;

struct Store {
  Mutex mutex;
  std::shared_ptr<const Records> records;  // null until first asked for
};

Store& store() {
  static auto* const only = new Store;  // exit handlers may still compile
  return *only;
}

/// With the lock held.
const std::shared_ptr<const Records>& current() try {
  if (store().records) return store().records;
  auto records = std::make_shared<Records>();
  if (const std::string path = environment(records_variable); !path.empty()) records->add(read_file(path), path);
  for (const std::string& note : records->notes()) log_if_asked(note);
  return store().records = records;
} catch (const Error& error) {
  fail(error.fault(), "{}: {}", records_variable, error.what());
}

std::vector<std::string> load(std::string_view text, const std::string& source) {
  const std::scoped_lock lock(store().mutex);
  // A copy, since other threads may be compiling with the old ones.
  auto records = std::make_shared<Records>(*current());
  const auto earlier_notes = std::ssize(records->notes());
  if (!records->add(text, source).empty()) {
    store().records = records;
    ++generation;
  }
  return {records->notes().begin() + earlier_notes, records->notes().end()};
}

/// The one that was built or installed with this library, or else any on the path.
std::string command_path() {
  if (std::string named = environment("CONVJIT_COMMAND"); !named.empty()) return named;
  Dl_info library{};
  if (dladdr(&generation, &library) == 0 || !library.dli_fname) return "convjit";
  std::error_code ignored;
  const fs::path folder = fs::canonical(library.dli_fname, ignored).parent_path();
  for (const char* relative : {"convjit", CONVJIT_COMMAND_FROM_LIBRARY}) {
    if (!folder.empty() && fs::is_regular_file(folder / relative, ignored)) return folder / relative;
  }
  return "convjit";
}

JsonFields answer_of(const std::vector<std::string>& words) {
  std::optional<Child> tuner;
  try {
    tuner.emplace(words);
  } catch (const Error& error) {
    fail(error.fault(), "tuning needs the convjit command: {}; install it, or name it in CONVJIT_COMMAND",
         error.what());
  }
  std::string text;
  while (!tuner->has_ended()) text += tuner->receive(60).value_or("");
  try {
    JsonFields answer(text);
    if (answer.text("/version") != CONVJIT_VERSION)
      fail(Fault::unsupported, "'{}' is not of this library's release, {}", words.front(), CONVJIT_VERSION);
    return answer;
  } catch (const MalformedJson&) {
    fail(Fault::invalid, "the tuner failed: {}", tuner->last_words());
  }
}

/// Whether a loaded record leaves nothing to search for. If so, the file gets it too.
bool settle(const Problem& problem, Options options, const std::string& path) {
  const ForkDelay delay;
  if (!path.empty()) append_lines(path, {}, Durability::cached);  // which CONVJIT_DB may name too
  options.records = loaded_records().records;
  const Scheduled plan = plan_for(problem, options);
  if (!is_settled(plan, problem, options)) return false;
  if (!path.empty()) append_missing(path, {plan.record->spell()});
  return true;
}

}  // namespace

std::uint64_t records_generation() { return generation; }

LoadedRecords loaded_records() {
  const std::scoped_lock lock(store().mutex);
  return {current(), generation};
}

std::vector<std::string> load_records(const std::string& path) { return load(read_file(path), path); }

void clear_records() {
  auto none = std::make_shared<const Records>();
  const std::scoped_lock lock(store().mutex);
  store().records = std::move(none);
  ++generation;
}

std::vector<std::string> tune_and_load(const Problem& problem, const Options& options, double seconds,
                                       const std::string& path) {
  if (!options.schedule.empty()) fail(Fault::invalid, "options: a schedule leaves nothing to tune");
  if (problem.is_sparse()) fail(Fault::unsupported, "it cannot be tuned, since {}", sparse_is_not_tuned);
  if (!std::isfinite(seconds) || seconds <= 0 || seconds >= 1e9)
    fail(Fault::invalid, "a budget of {} seconds is out of range", seconds);
  if (settle(problem, options, path)) return {};
  std::vector<std::string> words{command_path(),
                                 "tune",
                                 problem.canonical(),
                                 "--json",
                                 fmt::format("--budget={}", seconds),
                                 "--db=" + (path.empty() ? "/dev/null" : path)};
  const std::string keys = options.destination();
  for (const std::string_view key : split_words(keys)) words.push_back(fmt::format("--{}", key));

  const JsonFields answer = answer_of(words);
  if (!answer.contains("/results/0/record/problem"))
    fail(static_cast<Fault>(answer.integer("/results/0/fault")), "{}", answer.text("/results/0/cause"));
  path.empty() ? load(Record::read(answer, "/results/0/record").spell(), "cj_tune") : load_records(path);
  std::vector<std::string> notes;
  const auto next_note = [&] { return fmt::format("/notes/{}", notes.size()); };
  while (answer.contains(next_note())) notes.push_back(answer.text(next_note()));
  return notes;
}

}  // namespace cj
