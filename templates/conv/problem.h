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
  std::vector<Candidate> candidates(const Target& target, size_t limit) const override;

  Convolution conv;  // its bias, residual, activation and accumulation apply to the result
  Result result = Result::y;
  std::string_view x_name, w_name, y_name;  // of the arguments that play those parts

 private:
  void write(const Operands& operands, const Target& target, std::string_view schedule) const override;
  const Layout* bias_source() const;
  SparseConvolution sparse() const { return {conv, result, is_sparse(x_name), is_sparse(w_name), is_sparse(y_name)}; }
};

}  // namespace cj::conv
