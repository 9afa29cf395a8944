// Runs AMX's instructions on a processor that lacks them. Each raises SIGILL, and the handler decodes and performs it
// as Intel's manual says. It shares no code with the back end or the interpreter.
#pragma once

#include <csignal>
#include <cstdint>

namespace cj::test {

class TileEmulator {
 public:
  TileEmulator();
  ~TileEmulator();
  TileEmulator(const TileEmulator&) = delete;
  TileEmulator& operator=(const TileEmulator&) = delete;

  /// So far, on all threads.
  static std::int64_t products();
  /// The threads whose tiles have not been released.
  static int configured_threads();

 private:
  struct sigaction earlier_{};
};

}  // namespace cj::test
