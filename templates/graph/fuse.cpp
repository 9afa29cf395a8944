#include "templates/graph/fuse.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "templates/graph/quantized.h"

namespace cj::graph {
namespace {

using Kind = Function::Kind;
using Act = Activation::Kind;

/// As nearly as the type can say it.
bool is_number(Term term, double number) {
  const double epsilon = term->element == Element::f64   ? DBL_EPSILON
                         : term->element == Element::f32 ? FLT_EPSILON
                                                         : 0x1p-9;
  return std::abs(term->number().value_or(NAN) - number) <= epsilon * number;
}

/// x, if the term is `kind` of x and that number.
std::optional<Term> without(std::optional<Term> term, Kind kind, double number) {
  if (!term || !(*term)->is(kind)) return std::nullopt;
  if (is_number(term->input(1), number)) return term->input(0);
  return kind != Kind::divide && is_number(term->input(0), number) ? std::optional(term->input(1)) : std::nullopt;
}

bool is_activation(Term term, Act kind, Term x) {
  return term->is(Kind::activate) && term->as<Map>()->function.activation.kind == kind && term.input(0) == x;
}

bool is_hard_sigmoid(Term term, Term x) {
  const std::optional<Term> raised = without(term, Kind::min, 1);
  return without(without(without(raised, Kind::max, 0), Kind::add, 0.5), Kind::multiply, 1.0 / 6) == x;
}

bool is_twice_normal_cdf(Term term, Term x) {
  const std::optional<Term> erf = without(term, Kind::add, 1);
  return erf && (*erf)->is(Kind::erf) &&
         (without(erf->input(0), Kind::divide, std::numbers::sqrt2) == x ||
          without(erf->input(0), Kind::multiply, 1 / std::numbers::sqrt2) == x);
}

std::optional<Term> name_activation(Term node, const Shared& /*unused*/) {
  if (!node->is(Kind::multiply)) return std::nullopt;
  const auto named = [&](Term x, Act kind) {
    return x->element == node->element ? std::optional(activate(x, {kind})) : std::nullopt;
  };
  for (const size_t side : {0, 1}) {
    const Term x = node.input(side), gate = node.input(1 - side);
    if (is_activation(gate, Act::sigmoid, x)) return named(x, Act::silu);
    if (is_hard_sigmoid(gate, x)) return named(x, Act::hardswish);
    if (!gate->is(Kind::multiply)) continue;
    // A GELU has three factors, which come in any order.
    const std::array factors{x, gate.input(0), gate.input(1)};
    for (size_t half = 0; half < factors.size(); ++half) {
      const Term a = factors.at((half + 1) % 3), b = factors.at((half + 2) % 3);
      if (is_number(factors.at(half), 0.5) && is_twice_normal_cdf(a, b)) return named(b, Act::gelu);
      if (is_number(factors.at(half), 0.5) && is_twice_normal_cdf(b, a)) return named(a, Act::gelu);
    }
  }
  return std::nullopt;
}

/// A convolution's node, which is being changed.
class Convolution {
 public:
  explicit Convolution(Term term) : term_(term), node_(*term), layer_(std::get<Layer>(node_.op)) {}

  std::optional<Term> take(const Function& function, std::optional<Term> operand) {
    if (layer_.activation.kind != Act::none) return std::nullopt;
    const bool is_taken = !operand                        ? take_activation(function)
                          : layer_.has_residual           ? false
                          : is_for_each_channel(*operand) ? fold(function.kind, *operand)
                                                          : take_residual(function.kind, *operand);
    return is_taken ? std::optional(term_.add(node_)) : std::nullopt;
  }

 private:
  bool take_activation(const Function& function) {
    layer_.activation = function.activation;
    return function.kind == Kind::activate && std::abs(function.activation.slope) < 1e4;  // which every type can hold
  }

  bool take_residual(Kind kind, Term residual) {
    layer_.has_residual = true;
    node_.inputs.push_back(residual.id);
    return kind == Kind::add && residual->shape == node_.shape && residual->element == node_.element;
  }

  bool is_for_each_channel(Term operand) const {
    return operand->is_constant() && operand->count() == operand->shape[1] &&
           (!layer_.has_bias || term_.input(2)->is_constant());
  }

  bool fold(Kind kind, Term operand) {
    if (layer_.has_scale()) return false;
    const int64_t filters = node_.shape[1];
    const Term vector = expand(reshape(operand, {operand->count()}), {filters});
    if (kind == Kind::add && !layer_.has_bias) {
      node_.inputs.push_back(cast(vector, node_.element).id);
      return layer_.has_bias = true;
    }
    if (kind != Kind::add && !(scales_safely(kind, vector) && scale_filter(kind, vector))) return false;
    if (layer_.has_bias) node_.inputs[2] = map(kind, {term_.input(2), vector}).id;
    return true;
  }

  /// A weight that overflowed would turn an input of 0 into a NaN, and in f16 a small one would lose digits.
  bool scales_safely(Kind kind, Term factors) const {
    if ((kind != Kind::multiply && kind != Kind::divide) || !term_.input(1)->is_constant()) return false;
    const Literal* const known = factors->as<Literal>();
    if (!known) return node_.element != Element::f16;
    const Number most = node_.element == Element::f16 ? 0x1p6 : 0x1p30;
    Number largest = 0;
    for (const Number factor : known->array.numbers())
      largest = std::max(largest, std::abs(kind == Kind::divide ? 1 / factor : factor));
    return 1 / most <= largest && largest <= most;
  }

  bool scale_filter(Kind kind, Term factors) {
    const Term w = term_.input(1);
    const int64_t groups = layer_.groups, rows = w->shape[0] / groups, columns = w->shape[1];
    const Shape grouped{groups, rows, columns, w->count() / groups / rows / columns};
    const Shape each = layer_.name == "conv" ? Shape{groups, rows, 1, 1} : Shape{groups, 1, columns, 1};
    node_.inputs[1] = reshape(map(kind, {reshape(w, grouped), reshape(factors, each)}), w->shape).id;
    return true;
  }

  Term term_;
  Node node_;
  Layer& layer_;
};

/// The function of y and the operand as the epilogue of y, or of each of the convolutions that are joined in y.
std::optional<Term> with_epilogue(Term y, const Function& function, std::optional<Term> operand, const Shared& shared,
                                  int depth = 0) {
  constexpr int deepest = 4;
  if (shared.contains(y.id)) return std::nullopt;
  if (y->as<Layer>() && y->as<Layer>()->is_convolution()) return Convolution(y).take(function, operand);
  if (!y->as<Concat>() || depth == deepest) return std::nullopt;
  const int axis = y->as<Concat>()->axis;
  Terms parts;
  for (int64_t start = 0; const Id id : y->inputs) {
    const Term part{y.graph, id};
    const bool is_cut = operand && (*operand)->shape[axis] > 1;
    const std::optional<Term> fused = with_epilogue(
        part, function, is_cut ? slice(*operand, axis, start, 1, part->shape[axis]) : operand, shared, depth + 1);
    if (!fused || part->phase != y->phase) return std::nullopt;
    parts.push_back(*fused);
    start += part->shape[axis];
  }
  return concat(parts, axis);
}

std::optional<Term> fuse_epilogue(Term node, const Shared& shared) {
  const Map* const step = node->as<Map>();
  const size_t count = node->inputs.size();
  const bool commutes = node->is(Kind::add) || node->is(Kind::multiply);
  // Of two convolutions the later takes the other as its residual, which then waits the shorter time.
  const size_t first = commutes && node->inputs[1] > node->inputs[0] ? 1 : 0;
  for (size_t i = 0; step && count <= 2 && i < (commutes ? 2 : 1); ++i) {
    const size_t side = i ^ first;
    const Term y = node.input(side);
    if (y->shape != node->shape || y->element != node->element || y->phase != node->phase) continue;
    if (const auto fused =
            with_epilogue(y, step->function, count == 2 ? std::optional(node.input(1 - side)) : std::nullopt, shared))
      return fused;
  }
  return std::nullopt;
}

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  Graph fused = rewritten(graph, name_activation);
  const bool is_quantized =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is(Kind::dequantize); });
  if (is_quantized) fused = rewritten(fused, compute_on_integers);
  fused = rewritten(fused, fuse_epilogue);
  return is_quantized ? rewritten(fused, fuse_quantization) : fused;
}

}  // namespace cj::graph
