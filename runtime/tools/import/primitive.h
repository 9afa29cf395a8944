#pragma once

#include <string>
#include <vector>

namespace cj::importing {

/// One of oneDNN's primitives, in its own words.
struct Primitive {
  enum class Kind { convolution, deconvolution, pooling };
  enum class Pass { inference, training, backward_data, backward_weights };

  Kind kind = Kind::convolution;
  Pass pass = Pass::inference;
  std::string shape;      // as in mb1ic64ih56oc64kh3ph1
  std::string algorithm;  // of a pooling
  std::vector<std::string> types;
  std::string quantization;  // the name of an attribute for scales or zero points, if it has one
  std::string source_tag, weights_tag, destination_tag;
  bool has_bias = false;
  std::string post_ops;
};

/// Throws if convjit has no such problem, with a message that can follow "skipped".
std::string problem_text(const Primitive& primitive);

}  // namespace cj::importing
