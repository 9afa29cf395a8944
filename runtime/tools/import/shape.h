#pragma once

#include "runtime/tools/import/primitive.h"

namespace cj::importing {

/// The keys for a primitive's shape, from `input` to `groups`. A name at its end is left out.
std::string shape_keys(std::string_view shape, Primitive::Kind kind);

}  // namespace cj::importing
