#pragma once

#include <memory>

#include "compiler/ir/ir.h"
#include "compiler/target/target.h"

namespace cj {

/// A lowered program that can run on the CPU. It is immutable, so any number of threads may share it.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run_task(size_t stage, void* const* arguments, int64_t task) const = 0;
  /// The memory that it holds.
  virtual size_t bytes() const = 0;
  /// Empty if it is not machine code.
  virtual std::span<const std::byte> code_of(size_t /*stage*/) const { return {}; }
};

/// Bytes that run from the start of any page. Each stage is a `void (void* const* arguments, int64_t task)`.
struct MachineCode {
  std::string bytes;
  std::vector<size_t> entries;  // by stage
};

std::unique_ptr<const Executable> make_executable(const MachineCode& code);
std::unique_ptr<const Executable> make_interpreted(const ir::Program& program);

}  // namespace cj
