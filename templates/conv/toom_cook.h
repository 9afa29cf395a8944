// Correlation along one axis with fewer products, derived from interpolation points.
#pragma once

#include <map>

#include "compiler/ir/builder.h"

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
};

/// Emits linear maps on vectors. It keeps their coefficients in registers, if there is room for all.
class MapWriter {
 public:
  MapWriter(ir::Builder& builder, ir::Type type, std::initializer_list<const LinearMap*> maps, int64_t spare_registers);

  /// Hands each output on as soon as it is complete, so that few are alive at once.
  void apply(const LinearMap& map, const std::function<ir::Value(int)>& input, const std::function<void(int, ir::Value)>& output) const;

 private:
  ir::Value coefficient(double number) const;
  ir::Value sum(const LinearMap::Step& step, const std::vector<ir::Value>& slots) const;

  ir::Builder& builder_;
  ir::Type type_;
  std::map<double, ir::Value> coefficients_;
};

/// outputs = output(input(x) * filter(w)), where the product is taken point by point.
struct Algorithm {
  LinearMap input, filter, output;
  double amplification = 1;  // of rounding errors, against plain sums

  int64_t points() const { return std::ssize(input.outputs); }
};

inline constexpr int64_t max_points_per_phase = 8;
constexpr int64_t points_per_phase(int64_t outputs, int64_t kernel, int64_t stride) { return outputs + ceil_divide(kernel, stride) - 1; }

/// A stride splits the kernel into phases, each with an algorithm of its own.
const Algorithm& toom_cook(int64_t outputs, int64_t kernel, int64_t stride);

}  // namespace cj::conv
