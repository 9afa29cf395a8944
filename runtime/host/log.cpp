#include "runtime/host/log.h"

#include <unistd.h>

#include <cstdio>
#include <set>

#include "compiler/support/environment.h"
#include "compiler/support/error.h"
#include "runtime/host/files.h"
#include "runtime/host/fork.h"

namespace cj {

void log_if_asked(const std::string& message) {
  if (environment("CONVJIT_VERBOSE") == "1") (void)std::fprintf(stderr, "convjit: %s\n", message.c_str());
}

void list_if_asked(const std::string& problem, const std::string& options) try {
  const std::string path = environment("CONVJIT_RECORD");
  if (path.empty()) return;
  static Mutex mutex;
  static auto* const listed = new std::set<std::pair<std::string, std::string>>;  // exit handlers may still compile
  const std::string line = fmt::format("{}  # {}", problem, options);
  const std::scoped_lock lock(mutex);
  if (listed->contains({path, line})) return;
  append_lines(path, {line}, Durability::cached);
  listed->emplace(path, line);
} catch (const Error& error) {
  fail(error.fault(), "CONVJIT_RECORD: {}", error.what());
}

void map_if_asked(std::span<const std::byte> code, std::string_view stage, const std::string& problem) try {
  if (code.empty() || environment("CONVJIT_PERF_MAP") != "1") return;
  const auto start = reinterpret_cast<std::uintptr_t>(code.data());
  append_lines(fmt::format("/tmp/perf-{}.map", getpid()),
               {fmt::format("{:x} {:x} convjit {}: {}", start, code.size(), stage, problem)}, Durability::cached,
               Links::refuse);  // anyone can make one in that folder
} catch (const Error& error) {
  fail(error.fault(), "CONVJIT_PERF_MAP: {}", error.what());
}

}  // namespace cj
