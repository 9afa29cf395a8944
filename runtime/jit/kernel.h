#pragma once

#include <convjit/convjit.h>

#include "compiler/executable/executable.h"
#include "runtime/jit/cuda_module.h"
#include "templates/operator/problem.h"

namespace cj {

struct ModelParts;

/// A compiled problem, or a compiled model.
struct Kernel {
  struct Gate {
    int argument;
    int64_t element;
    ir::Range range;
  };
  struct Stage {
    std::string name;
    ir::Phase phase;
    int64_t tasks;
    std::vector<Gate> gates;
    bool is_sparse;
  };

  std::string problem, schedule;
  std::string backend, destination;  // after any fallback
  std::string origin, note;          // as in its Scheduled
  std::string note_on_hardware;      // if that is why no record served
  int64_t threads = 1;
  std::uint64_t packed_id = 0;
  bool is_stamped = false;
  bool rounds_to_tf32 = false;
  std::vector<Argument> arguments;
  std::vector<Stage> stages;
  std::unique_ptr<const Executable> code;      // on the CPU
  std::unique_ptr<const cuda::Module> module;  // or else on a GPU
  std::shared_ptr<const ModelParts> model;     // null for a problem

  /// -1 for the CPU.
  int device() const { return module ? module->device().number : -1; }
  /// Only for a kernel that has one.
  size_t packed_number() const { return arguments.size() - 2; }
  const Argument& packed() const { return arguments[packed_number()]; }
  /// The numbers of its stages in one phase.
  std::vector<size_t> stages_of(ir::Phase phase) const;
  /// Throws if there is no such argument.
  size_t index_of(std::string_view name) const;
  /// The memory that it holds, roughly.
  size_t bytes() const;
  /// Checks the pointers, and runs the stages of one phase.
  void execute(ir::Phase phase, void* const* pointers, const cj_execution* how = nullptr) const;
};

}  // namespace cj
