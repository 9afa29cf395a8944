// NumPy's .npy format, versions 1 to 3.
#pragma once

#include "runtime/tools/measure/trial.h"

namespace cj::cli {

struct Npy {
  std::vector<int64_t> shape;
  measure::Array values;
};

/// Converts any real numeric type, in either byte order and either order of axes.
Npy parse_npy(std::string_view bytes);
std::string spell_npy(const Npy& array, ir::Scalar scalar);

}  // namespace cj::cli
