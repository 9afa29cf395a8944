#pragma once

#include "runtime/tools/tune/session.h"

namespace cj::cli {

/// A session's progress on standard error: a bar on a terminal, and else a line for each problem.
class Progress : public tune::Observer {
 public:
  /// If it serves a program, the session ends when that program no longer reads standard output.
  explicit Progress(bool serves_program);
  ~Progress() override;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void progress(const tune::Job& job, size_t done, size_t count, double seconds_left) override;
  void finished(const tune::Job& job, size_t done, size_t count) override;
  void note(const std::string& text) override;

  std::vector<std::string> notes;

 private:
  void print(const std::string& line) const;

  bool serves_program_, is_on_terminal_;
  double start_ = tune::now(), drawn_ = 0;
};

}  // namespace cj::cli
