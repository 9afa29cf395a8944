#include "runtime/jit/statistics.h"

#include <map>

#include "runtime/host/fork.h"

namespace cj::statistics {
namespace {

struct Entry {
  cj_kernel_statistics figures{};
  std::vector<cj_stage_statistics> stages;
  std::vector<std::string> stage_names;
  std::vector<const cj_stage_statistics*> stage_pointers;  // only in a copy
};

struct Ledger : cj_statistics {
  /// By problem, options and schedule, so that a kernel which is compiled again goes on with its entry.
  std::map<std::tuple<std::string, std::string, std::string>, Entry, std::less<>> entries;
  std::vector<const cj_kernel_statistics*> kernel_pointers;  // only in a copy
};

Mutex mutex;
std::atomic<std::uint64_t> hits;  // apart, so that a hit takes no second lock

Ledger& ledger() {
  static auto* const only = new Ledger{};  // exit handlers may still run kernels
  return *only;
}

template <class Change>
void change_entry(const Kernel& kernel, const Change& change) {
  if (!is_on.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex);
  const auto key = std::tie(kernel.problem, kernel.destination, kernel.schedule);
  auto found = ledger().entries.find(key);
  if (found == ledger().entries.end()) {
    Entry entry;
    for (const Kernel::Stage& stage : kernel.stages) {
      entry.stage_names.push_back(stage.name);
      entry.stages.push_back({.is_preparation = stage.phase == ir::Phase::prepare ? 1 : 0});
    }
    found = ledger().entries.emplace(key, std::move(entry)).first;
  }
  change(found->second);
}

template <class Number>
void add_to_total(Number cj_statistics::* total, Number amount) {
  const std::scoped_lock lock(mutex);
  ledger().*total += amount;
}

}  // namespace

void count_hit(const Kernel& kernel) {
  hits.fetch_add(1, std::memory_order_relaxed);
  change_entry(kernel, [](Entry& entry) { ++entry.figures.cache_hits; });
}

void count_eviction(const Kernel& kernel) {
  add_to_total<std::uint64_t>(&cj_statistics::cache_evictions, 1);
  change_entry(kernel, [](Entry& entry) { ++entry.figures.cache_evictions; });
}

void count_miss() { add_to_total<std::uint64_t>(&cj_statistics::cache_misses, 1); }
void count_fallback() { add_to_total<std::uint64_t>(&cj_statistics::fallbacks, 1); }

void count_compilation(const Kernel& kernel, double seconds) {
  add_to_total(&cj_statistics::compile_seconds, seconds);
  change_entry(kernel, [&](Entry& entry) {
    ++entry.figures.cache_misses;
    entry.figures.compile_seconds += seconds;
  });
}

void count_call(const Kernel& kernel, ir::Phase phase, std::span<const double> seconds) {
  change_entry(kernel, [&](Entry& entry) {
    bool is_sparse = false;
    for (size_t i = 0; i < seconds.size(); ++i) {
      if (seconds[i] < 0) continue;
      is_sparse |= kernel.stages[i].is_sparse;
      ++entry.stages[i].calls;
      entry.stages[i].seconds += seconds[i];
      if (phase == ir::Phase::run) entry.figures.seconds += seconds[i];
    }
    if (phase == ir::Phase::prepare) return;
    ++entry.figures.calls;
    ++(is_sparse ? entry.figures.sparse_calls : entry.figures.dense_calls);
  });
}

void reset() {
  const std::scoped_lock lock(mutex);
  ledger() = {};
  hits = 0;
}

const cj_statistics* read() {
  std::unique_lock lock(mutex);
  auto copy = std::make_unique<Ledger>(ledger());
  lock.unlock();
  for (auto& [key, entry] : copy->entries) {
    for (size_t i = 0; i < entry.stages.size(); ++i) {
      entry.stages[i].name = entry.stage_names[i].c_str();
      entry.stage_pointers.push_back(&entry.stages[i]);
    }
    entry.figures.problem = std::get<0>(key).c_str();
    entry.figures.options = std::get<1>(key).c_str();
    entry.figures.schedule = std::get<2>(key).c_str();
    entry.figures.stage_count = entry.stages.size();
    entry.figures.stages = entry.stage_pointers.data();
    copy->kernel_pointers.push_back(&entry.figures);
  }
  copy->cache_hits = hits;
  copy->kernel_count = copy->entries.size();
  copy->kernels = copy->kernel_pointers.data();
  return copy.release();
}

void release(const cj_statistics* copy) { delete static_cast<const Ledger*>(copy); }

}  // namespace cj::statistics
