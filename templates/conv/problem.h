#pragma once

#include "templates/conv/sparse/sparse.h"
#include "templates/operator/problem.h"

namespace cj::conv {

/// Every pass of `conv` and `conv_transpose` computes one of the three tensors of a convolution from the other two.
class ConvolutionProblem final : public Problem {
 public:
  /// `words` are those after the operator's name.
  ConvolutionProblem(Words words, bool is_transposed);

  double operations() const override { return 2 * conv.products(); }
  cj::Plans<Operands> plans(const Target& target, const Query& query) const override;

  Convolution conv;
  bool has_bias = false, has_residual = false;  // in the gradient of w, the bias is a second result
  Activation activation;
  Quantization output, residual;            // their types, and with 8 bits what their elements mean
  std::string_view x_name, w_name, y_name;  // of the arguments that play those parts

 private:
  void parse_quantization(const Signature& signature);
  Memory memory_of(const Operands& operands) const;
};

}  // namespace cj::conv
