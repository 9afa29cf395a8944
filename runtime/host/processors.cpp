#include "runtime/host/processors.h"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "compiler/support/environment.h"
#include "compiler/support/integers.h"
#include "runtime/host/files.h"
#include "templates/problem/text.h"

namespace cj {
namespace {

std::string read_if_present(const std::string& path) try { return read_file(path); } catch (const Error& error) {
  if (error.fault() == Fault::out_of_memory) throw;
  return "";
}

bool lists_cpu(std::string_view controllers) { return std::ranges::count(split(controllers, ','), "cpu") > 0; }

/// Of one group. Version 2 has both numbers in one file, and version 1 a file for each.
std::optional<int64_t> quota_of(const std::string& folder) {
  const std::string text = read_if_present(folder + "/cpu.max") + read_if_present(folder + "/cpu.cfs_quota_us") + ' ' +
                           read_if_present(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10), period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? std::optional(ceil_divide(quota, period)) : std::nullopt;
}

/// The process's group in the hierarchy that has the cpu controller. A line is `NUMBER:CONTROLLERS:PATH`.
std::string_view group_in(std::string_view memberships, bool is_version_2) {
  for (const std::string_view line : lines_of(memberships)) {
    const std::vector<std::string_view> parts = split(line, ':');
    if (parts.size() >= 3 && (is_version_2 ? parts[1].empty() : lists_cpu(parts[1])))
      return line.substr(parts[0].size() + parts[1].size() + 2);
  }
  return "/";
}

int64_t affinity_count() {
  // OpenMP has the count from before it bound any thread, and the main thread's serves a caller that is pinned.
  cpu_set_t main{};
  sched_getaffinity(getpid(), sizeof main, &main);
  return std::max({omp_get_num_procs(), CPU_COUNT(&main), 1});
}

}  // namespace

std::optional<int64_t> processor_quota(const std::string& root) {
  const std::string memberships = read_if_present(root + "/proc/self/cgroup");
  const std::string mounts = read_if_present(root + "/proc/self/mountinfo");
  std::optional<int64_t> least;
  for (const std::string_view line : lines_of(mounts)) {
    const std::vector<std::string_view> words = split_words(line);
    if (words.size() < 10) continue;
    const std::string_view top = words[3], place = words[4], type = words[words.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !lists_cpu(words.back()))) continue;
    // A container's mount starts at its own group.
    auto group = std::filesystem::path(group_in(memberships, type == "cgroup2")).lexically_relative(top);
    if (group.native().starts_with("..")) group.clear();
    for (bool is_top = false; !is_top; group = group.parent_path()) {
      is_top = !group.has_relative_path();
      if (const auto quota = quota_of(fmt::format("{}{}/{}", root, place, group.native())))
        least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

int64_t processor_count() {
  static const int64_t count = std::min(affinity_count(), processor_quota().value_or(INT64_MAX));
  return count;
}

int64_t default_threads() {
  static const int64_t count = [] {
    // A list has a number for each level of nesting. Like OpenMP, this ignores what is not a positive number.
    const std::string text = environment("OMP_NUM_THREADS");
    char* rest = nullptr;
    const int64_t asked = std::strtoll(text.c_str(), &rest, 10);
    const std::vector<std::string_view> after = split_words(rest);
    return asked > 0 && (after.empty() || after[0].starts_with(',')) ? std::min(asked, most_threads)
                                                                     : processor_count();
  }();
  return count;
}

void on_all_processors(const std::function<void()>& action) {
  cpu_set_t bound;
  if (sched_getaffinity(0, sizeof bound, &bound) != 0) return action();
  cpu_set_t all = bound;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &all);
  }
  sched_setaffinity(0, sizeof all, &all);
  action();
  sched_setaffinity(0, sizeof bound, &bound);
}

}  // namespace cj
