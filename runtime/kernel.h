#pragma once

#include <convjit/convjit.h>

#include "compiler/executable.h"
#include "runtime/cuda/module.h"
#include "templates/problem.h"

namespace cj {

/// A compiled problem.
struct Kernel {
  struct Stage {
    ir::Phase phase;
    int64_t tasks;
  };

  std::string problem, schedule;
  std::string origin, note;      // as in its Plan
  std::string note_on_hardware;  // if that is why no record served
  std::uint64_t packed_id = 0;
  bool rounds_to_tf32 = false;
  std::vector<Argument> arguments;
  std::vector<Stage> stages;
  std::unique_ptr<const Executable> code;      // on the CPU
  std::unique_ptr<const cuda::Module> module;  // or else on a GPU

  /// Throws if there is no such argument.
  size_t index_of(std::string_view name) const;
  /// The memory that it holds, roughly.
  size_t bytes() const;
  /// Checks the pointers, and runs the stages of one phase.
  void execute(ir::Phase phase, void* const* pointers, const cj_execution* how = nullptr) const;
};

}  // namespace cj
