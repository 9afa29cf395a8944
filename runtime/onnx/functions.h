#pragma once

#include "templates/graph/model.h"

namespace cj::onnx {

/// A node as the file has it. Outside the default domain, its operator's name starts with the domain.
struct StoredNode : graph::Model::Node {
  std::map<std::string, std::string> references;  // attributes that take the value of one of the function's
};

/// A model's own operator.
struct Function {
  std::vector<std::string> inputs, outputs;
  graph::Model::Attributes defaults;
  std::vector<StoredNode> nodes;
};
using Functions = std::map<std::string, Function>;

/// The nodes, with the bodies of the functions in place of their calls.
std::vector<graph::Model::Node> inline_functions(const std::vector<StoredNode>& nodes, const Functions& functions);

}  // namespace cj::onnx
