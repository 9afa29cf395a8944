#pragma once

#include "templates/graph/ir/graph.h"

namespace cj::graph {

/// Which nodes have no memory, since the elementwise functions and reductions that read them work them out in
/// registers.
std::vector<bool> inlined_nodes(const Graph& graph, const std::vector<Ids>& readers);

/// What one loop works out for each element: its steps in order, of which the last is the result.
struct Expression {
  struct Operand {
    size_t number;
  };
  struct Apply {
    Function function;
    std::vector<size_t> arguments;  // earlier steps
    Element element;
    bool takes_integer;
  };
  using Step = std::variant<Operand, double, Apply>;

  std::vector<Step> steps;
  bool needs_f64 = false;

  static Expression copy() { return {{Operand{0}}}; }
  /// All but `needs_f64`.
  std::string spell() const;
  int operations() const;
  ir::Value write(ir::Builder& builder, ir::Type type, const std::function<ir::Value(size_t operand)>& load) const;
};

/// The nearest number that can be stored as that type.
ir::Value within_range(ir::Value x, ir::Scalar scalar);

/// Of a map, or of a reduction's terms. It also gives the nodes that it reads from memory.
std::pair<Expression, Ids> expression_of(const Graph& graph, const std::vector<bool>& is_inlined, Id root);

}  // namespace cj::graph
