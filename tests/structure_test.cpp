#include <algorithm>
#include <filesystem>

#include "runtime/files.h"
#include "templates/fields.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using Prefixes = std::vector<std::string_view>;

/// Standard headers are open to all. Any other include must begin with one of `allowed`.
void expect_includes(const std::string& folder, const Prefixes& allowed) {
  int files = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(SOURCE_DIR "/" + folder)) {
    if (!entry.is_regular_file()) continue;
    ++files;
    const std::string text = read_file(entry.path());
    for (const std::string_view line : split(text, '\n')) {
      if (!line.starts_with("#include ")) continue;
      const std::string_view header = split_words(line)[1];
      const bool is_standard =
          header.front() == '<' && (header.find('/') == std::string_view::npos || header.starts_with("<sys/"));
      const auto covers = [&](std::string_view prefix) { return header.substr(1).starts_with(prefix); };
      EXPECT_TRUE(is_standard || std::ranges::any_of(allowed, covers)) << entry.path() << " includes " << header;
    }
  }
  EXPECT_GT(files, 0);
}

TEST(Structure, FoldersIncludeOnlyWhatLiesBelowThem) {
  expect_includes("compiler", {"compiler/", "fmt/", "xbyak/"});
  expect_includes("compiler/ir", {"compiler/ir/", "compiler/integers.h", "compiler/target.h", "fmt/"});
  expect_includes("tests/simulator", {"tests/simulator/"});
  expect_includes("templates", {"templates/", "compiler/ir/", "compiler/integers.h", "compiler/target.h", "fmt/"});
  expect_includes("runtime",
                  {"runtime/", "templates/", "compiler/", "convjit/", "fmt/", "nlohmann/", "CLI/", "nanobind/"});
  expect_includes("runtime/include", {"convjit/"});
}

// A release may add to the list, and must keep all that is in it.
TEST(Structure, TheLibraryExportsItsListedSymbolsAndNoOthers) {
  const Outcome symbols = shell("LC_ALL=C nm --dynamic --defined-only --format=just-symbols '" LIBRARY_PATH "'");
  EXPECT_EQ(symbols.output, read_file(SOURCE_DIR "/tests/exported_symbols.txt"));
}

// Exit handlers and other threads may use the library while the process ends.
TEST(Structure, TheLibraryDestroysNothingAtExit) {
  const Outcome symbols = shell("nm --dynamic --undefined-only '" LIBRARY_PATH "'");
  EXPECT_THAT(symbols.output, ::testing::AllOf(HasSubstr("pthread_key_create"), ::testing::Not(HasSubstr("_atexit"))));
}

TEST(Structure, TheRuntimesLocksAreThoseThatSurviveAFork) {
  EXPECT_EQ(
      shell("cd '" SOURCE_DIR "' && grep -lE 'std::(\\w+_)?mutex' runtime/*.* runtime/api/* runtime/cuda/*").output,
      "runtime/fork.h\n");
}

}  // namespace
}  // namespace cj::test
