#pragma once

#include <string>

#include "compiler/target.h"

namespace cj::x86 {

/// The processor that this process runs on.
struct Host {
  std::string name;
  bool has_avx2 = false;       // with FMA
  bool has_avx512 = false;     // F, BW, DQ and VL
  bool halves_avx512 = false;  // its units are 256 bits wide
  Target caches;               // only its cache sizes are set
};

const Host& host();

}  // namespace cj::x86
