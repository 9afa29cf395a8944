#pragma once

#include <memory>

#include "compiler/ir/ir.h"
#include "compiler/target.h"

namespace cj {

enum class Backend { x86, interpreter, cuda };

/// A lowered program that can run on the CPU. It is immutable, so any number of threads may share it.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run_task(size_t stage, void* const* arguments, int64_t task) const = 0;
  /// The memory that it holds.
  virtual size_t bytes() const = 0;
};

std::unique_ptr<const Executable> make_executable(const ir::Program& program, Backend backend, const Target& target);

}  // namespace cj
