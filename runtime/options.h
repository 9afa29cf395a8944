#pragma once

#include <string>
#include <string_view>

#include "compiler/cpu.h"

namespace cj {

enum class Backend { x86, interpreter, cuda, llvm };

/// How to compile, with every default resolved.
struct Options {
  Backend backend = Backend::x86;
  std::string isa;
  Isa cpu_isa = Isa::none;
  std::string cpu;  // whose caches the target has; empty for the host's
  int device = 0;
  Target target;
  std::string schedule;  // empty for the cost model's

  std::string canonical() const;
};

Options parse_options(std::string_view text, const Cpu& processor = host());
/// For code that will not run, and so needs neither a GPU nor the instructions.
Options parse_options_offline(std::string_view text);

/// Throws if it is not one of the known.
const Cpu& cpu_named(std::string_view name);

}  // namespace cj
