#pragma once

#include <string>
#include <string_view>

#include "compiler/executable.h"
#include "compiler/x86/host.h"

namespace cj {

/// How to compile, with every default resolved.
struct Options {
  Backend backend = Backend::x86;
  std::string_view isa;
  Target target;
  std::string schedule;  // empty for the cost model's

  std::string canonical() const;
};

Options parse_options(std::string_view text, const x86::Host& host = x86::host());

}  // namespace cj
