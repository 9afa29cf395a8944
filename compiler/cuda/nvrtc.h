// NVIDIA's run-time compiler, which is loaded on first use and needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/integers.h"

namespace cj::cuda {

inline constexpr const char* nvrtc_variable = "CONVJIT_NVRTC";

struct Binary {
  std::string cubin, ptx;
  std::string log;  // of the assembler
};

/// All that decides the result, other than the source and the compiler itself.
std::vector<std::string> compiler_flags(const std::string& isa);
Binary compile(const std::string& source, const std::string& isa);

struct Compiler {
  int major, minor;
  std::string path;
};
/// The first call loads it, and prefers one whose code a driver of this version takes.
const Compiler& compiler(int driver_major = 0);

/// What one thread of a function takes.
struct Resources {
  int64_t registers, stack_bytes, spilled_bytes;
};
Resources resources_of(const Binary& binary, std::string_view function);

}  // namespace cj::cuda
