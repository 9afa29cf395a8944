#include "runtime/host/disk_cache.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "runtime/host/files.h"
#include "tests/scratch_folder.h"
#include "tests/support.h"

namespace cj::test {
namespace {

namespace fs = std::filesystem;

class Disk : public ::testing::Test {
 protected:
  ScratchFolder folder;
  const DiskCache cache{folder.path / "deep" / "cache", 4000};
  const DiskCache::Fields fields{"label", "", std::string("12\n\0", 4) + std::string(1000, 'x')};
};

TEST_F(Disk, AnEntryComesBackWhole) {
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", fields);
  EXPECT_EQ(cache.find("key"), fields);
  EXPECT_EQ(cache.find("other"), std::nullopt);
}

TEST_F(Disk, AnyDamageIsAMiss) {
  cache.store("other", {"other"});
  const std::string foreign = read_file(cache.files().front().path);
  fs::remove(cache.files().front().path);
  cache.store("key", fields);
  const std::string path = cache.files().front().path, whole = read_file(path);
  for (size_t place = 0; place < whole.size(); place += 7) {
    std::string flipped = whole;
    flipped[place] ^= 1;
    for (const std::string& bytes : {whole.substr(0, place), flipped, foreign}) {
      write_file(path, bytes);
      ASSERT_EQ(cache.find("key"), std::nullopt) << place;
    }
  }
  cache.store("key", fields);
  EXPECT_EQ(cache.find("key"), fields);
}

TEST_F(Disk, ItDropsWhatWasUsedLongestAgoAndNothingElse) {
  for (const char* key : {"a", "b", "c"}) {
    cache.store(key, fields);
    for (const DiskCache::File& file : cache.files()) fs::last_write_time(file.path, file.used - std::chrono::hours(1));
  }
  write_file(cache.folder() / "notes.kernel", std::string(9000, 'n'));
  EXPECT_TRUE(cache.find("a"));
  cache.store("d", fields);
  EXPECT_FALSE(cache.find("b"));
  EXPECT_TRUE(cache.find("a") && cache.find("c") && cache.find("d"));
  EXPECT_TRUE(fs::exists(cache.folder() / "notes.kernel"));
}

TEST_F(Disk, AFolderThatTakesNothingOnlyLosesTheCaching) {
  write_file(folder.path / "file", "");
  const DiskCache blocked(folder.path / "file" / "cache", 4000);
  blocked.store("key", fields);
  EXPECT_FALSE(blocked.find("key"));

  // A limit on the size of files stands in for a full disk.
  rlimit old{};
  getrlimit(RLIMIT_FSIZE, &old);
  const rlimit small{100, old.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  cache.store("key", fields);
  setrlimit(RLIMIT_FSIZE, &old);
  (void)std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(fs::is_empty(cache.folder()));
}

TEST_F(Disk, WhatOthersCanWriteIsAbsent) {
  const mode_t usual = umask(0);
  cache.store("key", fields);
  umask(usual);
  for (const fs::path& path : {cache.folder(), cache.files().front().path}) {
    for (const fs::perms open : {fs::perms::group_write, fs::perms::others_write}) {
      EXPECT_EQ(cache.find("key"), fields);
      fs::permissions(path, open, fs::perm_options::add);
      EXPECT_EQ(cache.find("key"), std::nullopt) << path;
      fs::permissions(path, open, fs::perm_options::remove);
    }
  }
  fs::permissions(cache.folder(), fs::perms::all | fs::perms::sticky_bit);
  cache.store("other", fields);
  EXPECT_EQ(cache.files().size(), 1U);
  EXPECT_THAT(cache.objection(), HasSubstr("others can write to it"));
}

TEST_F(Disk, WhatBelongsToAnotherUserIsAbsent) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  cache.store("key", fields);
  for (const fs::path& path : {cache.folder(), cache.files().front().path}) {
    ASSERT_EQ(chown(path.c_str(), 54321, -1), 0);
    EXPECT_EQ(cache.find("key"), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), 0, -1), 0);
    EXPECT_EQ(cache.find("key"), fields);
  }
}

TEST_F(Disk, ReadersSeeOnlyWholeEntriesWhileOthersWrite) {
  cache.store("key", fields);
  const DiskCache roomy(cache.folder(), 1 << 20);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 100; ++i) {
        roomy.store("key", fields);
        EXPECT_EQ(roomy.find("key"), fields);
      }
    });
  }
}

}  // namespace
}  // namespace cj::test
