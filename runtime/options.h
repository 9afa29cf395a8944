#pragma once

#include <string>
#include <string_view>

#include "compiler/executable.h"
#include "compiler/x86/host.h"

namespace cj {

/// How to compile, with every default resolved.
struct Options {
  Backend backend = Backend::x86;
  std::string isa;
  int device = 0;
  Target target;
  std::string schedule;  // empty for the cost model's

  std::string canonical() const;
};

Options parse_options(std::string_view text, const x86::Host& host = x86::host());
/// For code that will not run, and so needs no GPU.
Options parse_options_offline(std::string_view text);

}  // namespace cj
