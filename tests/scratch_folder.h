#pragma once

#include <cstdlib>
#include <filesystem>

namespace cj::test {

/// An empty folder, which goes with all that it holds.
struct ScratchFolder {
  ScratchFolder() {
    std::string name = std::filesystem::temp_directory_path() / "convjit-XXXXXX";
    if (!mkdtemp(name.data())) throw std::runtime_error("cannot make a temporary folder");
    path = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path path;
};

/// Keeps tests from reading or filling the user's own files.
struct Isolation : ScratchFolder {
  Isolation() {
    setenv("CONVJIT_CACHE_DIR", path.c_str(), 1);
    for (const char* variable : {"CONVJIT_DB", "CONVJIT_RECORD", "OMP_NUM_THREADS"}) unsetenv(variable);
  }
};

}  // namespace cj::test
