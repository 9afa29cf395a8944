#include <algorithm>
#include <filesystem>
#include <set>

#include "runtime/host/files.h"
#include "templates/problem/fields.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using Prefixes = std::vector<std::string>;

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

/// The folders of a row may include those of the rows before it, but not each other. Every file must be in one.
void expect_order(const std::string& top, const std::vector<std::vector<std::string>>& rows, Prefixes allowed) {
  std::set<std::string> listed, present;
  for (const std::vector<std::string>& row : rows) {
    Prefixes with_row = allowed;
    for (const std::string& name : row) {
      Prefixes own = allowed;
      own.push_back(fmt::format("{}/{}/", top, name));
      with_row.push_back(own.back());
      expect_includes(fmt::format("{}/{}", top, *listed.insert(name).first), own);
    }
    allowed = with_row;
  }
  for (const auto& entry : std::filesystem::directory_iterator(SOURCE_DIR "/" + top)) {
    if (entry.path().stem() != "operators") present.insert(entry.path().filename());  // the table of all operators
  }
  EXPECT_EQ(present, listed);
}

TEST(Structure, FoldersIncludeOnlyThoseBeforeThem) {
  expect_order("compiler", {{"support"}, {"target"}, {"ir"}, {"passes", "executable"}, {"x86", "cuda", "llvm"}},
               {"fmt/", "xbyak/"});
  expect_order("templates",
               {{"problem"},
                {"plan"},
                {"blocks"},
                {"gpu"},
                {"operator"},
                {"pool", "elementwise"},
                {"loops"},
                {"conv"},
                {"graph"}},
               {"templates/operators.h", "compiler/support/", "compiler/target/target.h", "compiler/ir/", "fmt/"});
  const Prefixes below_runtime{"compiler/", "templates/", "convjit/",  "fmt/",
                               "nlohmann/", "CLI/",       "nanobind/", "protozero/"};
  expect_order("runtime",
               {{"include", "cmake", "host"},
                {"cuda"},
                {"memory", "options"},
                {"records", "onnx"},
                {"jit"},
                {"api", "tools", "bindings"}},
               below_runtime);
  Prefixes below_tools = below_runtime;
  for (const char* name : {"host", "cuda", "memory", "options", "records", "onnx", "jit"})
    below_tools.push_back(fmt::format("runtime/{}/", name));
  expect_order("runtime/tools", {{"lists", "measure"}, {"import", "aot", "tune"}, {"cli"}}, below_tools);
  expect_includes("runtime/include", {"convjit/"});
  expect_includes("runtime/bindings", {"runtime/bindings/", "convjit/", "nanobind/"});
  expect_includes("tests/simulator", {"tests/simulator/"});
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
  EXPECT_EQ(shell("cd '" SOURCE_DIR "' && grep -lE 'std::(\\w+_)?mutex' $(ls -d runtime/*/*.* | grep -v cmake)").output,
            "runtime/host/fork.h\n");
}

}  // namespace
}  // namespace cj::test
