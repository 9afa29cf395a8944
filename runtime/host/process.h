#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/host/files.h"

namespace cj {

/// Another program, with lines of text to its standard input and from its standard output. It is killed with this
/// object. No shell comes between.
class Child {
 public:
  /// `settings` are NAME=VALUE, and replace those of this process.
  explicit Child(const std::vector<std::string>& words, const std::vector<std::string>& settings = {});
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// If the child has ended, the next `receive` finds out.
  void send(const std::string& line) const;
  /// Nothing if no line comes in time, or if the child has ended.
  std::optional<std::string> receive(double seconds);
  bool has_ended() const { return has_ended_; }

  /// Stops it, and gives the last line of its standard error, or else the signal or status that ended it.
  std::string last_words();

 private:
  int stop();

  Descriptor socket_, errors_;
  pid_t id_ = 0;
  std::string received_;
  bool has_ended_ = false;
};

}  // namespace cj
