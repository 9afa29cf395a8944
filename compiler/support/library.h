#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "compiler/support/error.h"

namespace cj {

/// An optional shared library. It is never unloaded, since its threads and exit handlers may outlive any caller.
class Library {
 public:
  /// Takes the file that the environment variable names, or else the first of `files` that loads.
  /// `advice` ends every error. A library that is `apart` takes its own symbols before those of the program.
  Library(const char* title, const char* variable, const std::vector<std::string>& files, std::string advice,
          bool apart = false);

  /// Null if there is none.
  void* find(const char* symbol) const;
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
    if (!function) reject(fmt::format("lacks {}, so it is too old or another library", symbol));
  }
  /// The file that it came from.
  std::string path() const;
  [[noreturn]] void reject(std::string_view cause) const;

 private:
  friend class CompilerInUse;
  void close_at_exit() const;

  mutable std::atomic<int> users_ = 0;
  mutable std::atomic<std::int64_t> uses_ = 0;
  mutable std::atomic<bool> is_closed_ = false;
  const char* title_;
  std::string advice_;
  void* handle_ = nullptr;
};

/// A compiler's library destroys its globals when the process exits. While a thread has one of these, that waits.
class CompilerInUse {
 public:
  /// Throws if it is too late.
  explicit CompilerInUse(const Library& library);
  ~CompilerInUse();
  CompilerInUse(const CompilerInUse&) = delete;
  CompilerInUse& operator=(const CompilerInUse&) = delete;

 private:
  const Library& library_;
};

}  // namespace cj
