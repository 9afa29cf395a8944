#pragma once

#include <nlohmann/json.hpp>

#include "runtime/host/files.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {

/// Runs the command in a folder of its own.
class Command : public ::testing::Test {
 protected:
  /// `convjit` stands for the command that was built.
  Outcome in_folder(const std::string& script) const {
    const std::string folder = std::filesystem::path(COMMAND_PATH).parent_path();
    return shell(fmt::format("cd '{}' || exit; PATH='{}':$PATH; exec 2>&1; {}", folder_.path.string(), folder, script));
  }
  Outcome convjit(const std::string& arguments) const {
    return in_folder(emulator().empty() ? "convjit " + arguments
                                        : fmt::format("{} '{}' {}", emulator(), COMMAND_PATH, arguments));
  }
  nlohmann::json json_of(const std::string& arguments) const {
    const Outcome outcome = convjit(arguments + " --json 2>notes");
    EXPECT_EQ(outcome.status, 0) << notes();
    return nlohmann::json::parse(outcome.output);
  }
  /// The standard error of the latest `json_of`.
  std::string notes() const { return read_file(path("notes")); }
  std::string path(const std::string& name) const { return folder_.path / name; }

  void expect_failure(const std::string& arguments, int status, const std::string& message) const {
    const Outcome outcome = convjit(arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }

 private:
  ScratchFolder folder_;
};

}  // namespace cj::test
