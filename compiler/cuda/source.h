// A program as CUDA C++ that needs no header.
#pragma once

#include <optional>

#include "compiler/cuda/hopper.h"

namespace cj::cuda {

/// How to launch one stage: a block for each task.
struct Launch {
  /// One of the function's pointers.
  struct Parameter {
    int argument;
    int64_t byte_offset;
    int alignment;                     // in bytes, that `function` needs
    std::optional<MapEncoding> map{};  // which is passed in its place, and which the narrow function does not read
  };

  std::string function;
  std::string narrow_function;  // needs only the alignment that its buffers state; may be `function`
  ir::Phase phase;
  int64_t tasks, threads, shared_bytes;
  std::vector<Parameter> parameters;

  /// Through this attribute of its functions.
  bool must_ask_for_shared_memory() const { return shared_bytes > 48 << 10; }
  static constexpr int shared_bytes_attribute = 8;
};

struct Source {
  std::string text;
  std::vector<Launch> launches;  // by stage
};

/// The launches of each program follow those of the one before.
Source write_source(std::span<const ir::Program> programs);
inline Source write_source(const ir::Program& program) { return write_source({&program, 1}); }
/// Lets one of its functions take as many registers as it likes, however few blocks then fit.
std::string with_all_registers(std::string text, std::string_view function);

}  // namespace cj::cuda
