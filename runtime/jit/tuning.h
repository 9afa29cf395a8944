// The library's side of tuning: the records that this process has loaded, and the way to the tuner.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/records/records.h"
#include "templates/operator/problem.h"

namespace cj {

inline constexpr const char* records_variable = "CONVJIT_DB";

/// Changes whenever the loaded records do. It takes no lock.
std::uint64_t records_generation();

struct LoadedRecords {
  std::shared_ptr<const Records> records;
  std::uint64_t generation;
};
/// At first, those that the environment names.
LoadedRecords loaded_records();

/// Returns notes on what it skipped.
std::vector<std::string> load_records(const std::string& path);
void clear_records();

/// Has the convjit command tune a problem, so that a candidate's crash cannot reach this process, and loads the
/// record. It is also appended to `path`, unless that is empty. Returns the tuner's notes.
std::vector<std::string> tune_and_load(const Problem& problem, const Options& options, double seconds,
                                       const std::string& path);

}  // namespace cj
