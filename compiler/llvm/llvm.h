// LLVM itself, which is loaded on first use and reached only through its C API.
#pragma once

#include <string>
#include <string_view>

#include "compiler/target/cpu.h"

namespace cj::llvm {

inline constexpr const char* library_variable = "CONVJIT_LLVM";
/// The templates have scheduled the code already, so these only tidy it.
inline constexpr const char* passes = "function(mem2reg,early-cse,simplifycfg,loop-mssa(licm))";

/// The file that it came from.
std::string library_path();

enum class Form { assembly, object };
/// For the architecture of `isa`; each function names its own extensions. An object is position-independent ELF.
std::string compile(const std::string& source, Isa isa, Form form);

/// A line for each instruction of x86 code, up to its first return.
std::string disassemble(std::string_view code);

}  // namespace cj::llvm
