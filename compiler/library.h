#pragma once

#include <string>
#include <vector>

#include "compiler/error.h"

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
  const char* title_;
  std::string advice_;
  void* handle_ = nullptr;
};

/// Empty if it is not set.
std::string environment(const char* variable);

}  // namespace cj
