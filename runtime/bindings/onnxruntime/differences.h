#pragma once

#include <set>

#include "runtime/bindings/onnxruntime/boundary.h"

namespace cj::ort {

class Differences {
 public:
  /// Why ONNX Runtime should keep a node even if convjit has an operator of its name. It is empty for most. The nodes
  /// of a graph must come in order.
  std::string objection_to(const Ort::ConstNode& node);

 private:
  std::set<std::string> dequantized_;
};

}  // namespace cj::ort
