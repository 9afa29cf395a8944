#pragma once

#include <map>

#include "compiler/ir/builder.h"
#include "compiler/target/target.h"

namespace cj::conv {

/// A linear map as straight-line code. Slots hold the inputs, then the result of each step.
struct LinearMap {
  struct Term {
    int slot;
    double coefficient;
  };
  using Step = std::vector<Term>;  // a sum

  int inputs = 0;
  std::vector<Step> steps;
  std::vector<int> outputs;  // slots

  /// Returns the slot of the sum.
  int add(Step terms);
  int64_t operations() const;
  /// By output and input.
  std::vector<std::vector<double>> matrix() const;
  /// Of its slots, at any one step.
  int most_alive() const;
  /// Needs every slot to bear on an output.
  LinearMap transposed() const;
};

/// Emits one map down the columns of a matrix of vectors, and then another along its rows.
class Transform {
 public:
  using Source = std::function<ir::Value(int row, const ir::Index& column)>;
  using Destination = std::function<void(const ir::Index& row, int column, ir::Value)>;

  /// Loads the coefficients, if the registers have room for all. `half_way` holds what lies between the two maps.
  Transform(ir::Builder& builder, const Target& target, ir::Type type, const LinearMap& down, const LinearMap& across,
            ir::Address half_way);

  void operator()(const Source& source, const Destination& destination) const;

 private:
  /// Hands each output on as soon as it is complete, so that few are alive at once.
  void apply(const LinearMap& map, const std::function<ir::Value(int)>& input,
             const std::function<void(int, ir::Value)>& output) const;
  ir::Value coefficient(double number) const;
  ir::Value sum(const LinearMap::Step& step, const std::vector<ir::Value>& slots) const;

  ir::Builder& builder_;
  ir::Type type_;
  const LinearMap &down_, &across_;
  ir::Address half_way_;
  std::map<double, ir::Value> coefficients_;
};

}  // namespace cj::conv
