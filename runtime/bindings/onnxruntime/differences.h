#pragma once

#include "runtime/bindings/onnxruntime/boundary.h"

namespace cj::ort {

/// Why ONNX Runtime should keep a node even if convjit has an operator of its name. It is empty for most.
std::string objection_to(const Ort::ConstNode& node);

}  // namespace cj::ort
