#include "runtime/host/processors.h"

#include <sched.h>

#include "tests/command.h"

namespace cj::test {
namespace {

std::optional<int64_t> quota_with(const std::string& mounts, const std::string& groups,
                                  const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root.path / name).parent_path());
    write_file(root.path / name, text + "\n");
  };
  write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts);
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("cg/" + name, text);
  return processor_quota(root.path);
}

TEST(Processors, TheTightestQuotaOfVersion2Counts) {
  const std::string mount = "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw";
  EXPECT_EQ(quota_with(mount, "0::/", {{"cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(quota_with(mount, "0::/", {{"cpu.max", "1000 100000"}}), 1);
  EXPECT_EQ(quota_with(mount, "0::/a:b/c", {{"a:b/cpu.max", "300000 100000"}, {"a:b/c/cpu.max", "max 100000"}}), 3);
  EXPECT_EQ(quota_with(mount, "0::/a/b", {{"a/cpu.max", "800000 100000"}, {"a/b/cpu.max", "200000 50000"}}), 4);
  EXPECT_EQ(quota_with(mount, "0::/a", {{"a/cpu.max", "max 100000"}, {"b/cpu.max", "1 100000"}}), std::nullopt);
}

TEST(Processors, AContainersQuotaOfVersion1Counts) {
  const std::string mounts =
      "30 22 0:26 /pod/box /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
      "31 22 0:27 /pod/box /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct";
  const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/pod/box\n0::/";
  EXPECT_EQ(quota_with(mounts, groups, {{"cpu/cpu.cfs_quota_us", "500000"}, {"cpu/cpu.cfs_period_us", "100000"}}), 5);
  EXPECT_EQ(quota_with(mounts, groups, {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
  EXPECT_EQ(processor_quota("/no/such/root"), std::nullopt);
}

TEST_F(Command, TheDefaultThreadsFollowTheAffinity) {
  const int64_t allowed = std::stoll(in_folder("env -u OMP_NUM_THREADS nproc").output);
  const std::string all = fmt::format("threads={} ", std::min(allowed, processor_quota().value_or(allowed)));
  EXPECT_THAT(convjit("info").output, HasSubstr(all));
  EXPECT_THAT(in_folder("OMP_PROC_BIND=true convjit info").output, HasSubstr(all));
  EXPECT_THAT(in_folder(fmt::format("taskset -c {} convjit info", sched_getcpu())).output, HasSubstr("threads=1 "));
}

TEST_F(Command, TheDefaultThreadsFollowOpenMpsVariable) {
  const auto info = [&](const char* value, const char* flags = "") {
    return in_folder(fmt::format("OMP_NUM_THREADS='{}' convjit info {}", value, flags)).output;
  };
  for (const char* value : {"37", " 37 ", "37,2"}) EXPECT_THAT(info(value), HasSubstr("threads=37 ")) << value;
  EXPECT_THAT(info("37", "--threads 5"), HasSubstr("threads=5 "));
  for (const char* value : {"", "0", "-3", "many", "37x"})
    EXPECT_THAT(info(value), HasSubstr(fmt::format("threads={} ", processor_count()))) << value;
}

}  // namespace
}  // namespace cj::test
