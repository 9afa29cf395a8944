#pragma once

#include "tests/simulator/warp.h"

namespace cj::simulator {

/// An entry of a module, ready to run.
class Kernel {
 public:
  /// Throws on an instruction that it does not know.
  explicit Kernel(std::string_view text);

  struct Launch {
    unsigned blocks, threads, shared_bytes;
    std::vector<std::uint64_t> parameters;
  };
  const Function& function() const { return function_; }
  void run(const Launch& launch, GlobalMemory& memory, Counters& totals) const;

 private:
  enum class Kind { plain, branch, exit, barrier, whole_warp, wait };
  struct Step {
    Kind kind;
    Handler handler;
  };
  /// The lanes of a warp that are at one instruction.
  struct Path {
    size_t at;
    Mask mask;
  };

  /// Until all its lanes have left or wait. Returns whether any moved.
  bool advance(Warp& warp, std::vector<Path>& paths, std::vector<Counters>& counts) const;
  void run_block(std::vector<Warp>& warps, unsigned threads, std::vector<Counters>& counts) const;
  std::vector<bool> loop_around(size_t instruction) const;
  void add_up(const std::vector<Counters>& counts, Counters& totals) const;

  Function function_;
  std::vector<Step> steps_;
  int grain_bytes_ = 4;
};

}  // namespace cj::simulator
