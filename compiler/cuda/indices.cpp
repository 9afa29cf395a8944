#include "compiler/cuda/indices.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace cj::cuda {
namespace {

using namespace ir;

constexpr int64_t most_short = std::numeric_limits<std::int32_t>::max() - 1;

bool fits_short(Range range) { return Range{-most_short, most_short}.contains(range); }
const char* signed_type(bool is_short) { return is_short ? "int" : "long long"; }
const char* unsigned_type(bool is_short) { return is_short ? "unsigned" : "unsigned long long"; }

/// A quotient as a product and a shift within 32 bits, if the dividend is so small. The compiler would go through
/// 16-bit registers, which a GPU has to emulate.
std::optional<std::string> small_quotient(const std::string& dividend, int64_t most, int64_t divisor) {
  for (int shift = 0; shift < 32; ++shift) {
    const int64_t unit = int64_t{1} << shift, factor = ceil_divide(unit, divisor);
    if (most * factor > most_short) break;
    if (most * (factor * divisor - unit) < unit) return fmt::format("(({}) * {} >> {})", dividend, factor, shift);
  }
  return std::nullopt;
}

}  // namespace

std::pair<Index, Index> split(const Index& index, Variable first_inner) {
  Index outer, inner;
  for (const auto& [variable, coefficient] : index.terms())
    (variable < first_inner ? outer : inner).add_term(variable, coefficient);
  return {outer, inner};
}

std::string IndexWriter::declaration(Variable variable) const {
  return fmt::format("const {} {}", signed_type(fits_short(program_[variable])), name(variable));
}

std::string IndexWriter::counter(const Loop& loop) const {
  return fmt::format("{} {}", signed_type(is_short(loop.begin) && is_short(loop.end)), name(loop.variable));
}

// No partial sum overflows, in whatever order the compiler adds.
bool IndexWriter::is_short(const Index& index) const {
  const auto size = [](int64_t number) { return std::abs(static_cast<double>(number)); };
  double total = size(index.constant());
  for (const auto& [variable, coefficient] : index.terms())
    total += size(coefficient) * std::max({size(program_[variable].min), size(program_[variable].max), 1.0});
  return total <= most_short;
}

std::string IndexWriter::text(const Index& index) const {
  const std::string_view suffix = is_short(index) ? "" : "LL";
  std::string sum;
  const auto add = [&](int64_t number, const std::string& variable) {
    sum += sum.empty() ? number < 0 ? "-" : "" : number < 0 ? " - " : " + ";
    const std::string factor = fmt::format("{}{}", std::to_string(number).substr(number < 0 ? 1 : 0), suffix);
    sum += variable.empty() ? factor : factor == "1" ? variable : fmt::format("{} * {}", factor, variable);
  };
  for (const auto& [variable, coefficient] : index.terms()) add(coefficient, name(variable));
  if (index.constant() != 0 || index.is_constant()) add(index.constant(), "");
  return sum;
}

std::string IndexWriter::text(const Condition& condition) const {
  const auto& [index, wanted] = condition;
  const Range possible = range_of(index, program_.ranges);
  if (wanted.empty()) return "false";
  if (wanted.contains(possible)) return "true";
  if (wanted.min == wanted.max) return fmt::format("{} == {}", text(index), wanted.min);
  if (wanted.min <= possible.min) return fmt::format("{} <= {}", text(index), wanted.max);
  if (wanted.max >= possible.max) return fmt::format("{} >= {}", text(index), wanted.min);
  const Index shifted = index - wanted.min;
  return fmt::format("({})({}) <= {}", unsigned_type(is_short(shifted)), text(shifted), wanted.max - wanted.min);
}

// Each condition has a bit for each value of its inner part, which is set if it then fails. That mask is worked out
// before the loop, and one instruction tests all the conditions.
std::string IndexWriter::text(std::span<const Condition> conditions, Variable first_inner, const Hoist& hoist) const {
  std::vector<std::string> tests, masks, probes;
  int64_t bits = 0;
  for (const Condition& condition : conditions) {
    const auto [outer, inner] = split(condition.index, first_inner);
    const Range values = range_of(inner, program_.ranges),
                wanted = intersect(condition.range, range_of(condition.index, program_.ranges));
    const Index first = Index(wanted.empty() ? 0 : wanted.min - values.min - condition.index.constant()) - outer;
    if (outer.is_constant() || inner.is_constant() || wanted.empty() || !is_short(condition.index) ||
        bits + values.max - values.min >= 32 || !is_short(first + (wanted.max - wanted.min))) {
      tests.push_back(text(condition));
      continue;
    }
    const int64_t count = values.max - values.min + 1;
    masks.push_back(fmt::format("bits_outside<{}>({}, {}) << {}", count, text(first),
                                text(first + (wanted.max - wanted.min)), bits));
    probes.push_back(fmt::format("1u << ({})", text(inner + (bits - values.min))));
    bits += count;
  }
  if (bits > 0)
    tests.push_back(
        fmt::format("({} & ({})) == 0", hoist(fmt::to_string(fmt::join(masks, " | "))), fmt::join(probes, " | ")));
  return tests.empty() ? "true" : fmt::to_string(fmt::join(tests, " && "));
}

std::string IndexWriter::quotient_or_remainder(const Let& let) const {
  const int64_t divisor = let.b.constant();
  const auto [excess, lifted] = LiftedDividend(let.a, divisor, program_.ranges);
  const bool is_small = is_short(lifted) && divisor <= most_short;
  std::string result = fmt::format("({})({}) {} {}", unsigned_type(is_small), text(lifted),
                                   let.op == IndexOp::divide ? '/' : '%', divisor);
  const bool may_multiply = is_small && !is_power_of_two(divisor);
  if (const auto quotient =
          may_multiply ? small_quotient(text(lifted), range_of(lifted, program_.ranges).max, divisor) : std::nullopt)
    result = let.op == IndexOp::divide ? *quotient : fmt::format("{} - {} * {}", text(lifted), *quotient, divisor);
  if (let.op == IndexOp::modulo || excess == 0) return result;
  return fmt::format("({})({}) - {}", signed_type(is_small), result, excess);
}

std::string IndexWriter::bind(const Let& let) {
  if (let.op != IndexOp::divide)
    multiples_[static_cast<int>(let.variable)] = std::gcd(divisor_of(let.a), divisor_of(let.b));
  if (let.op == IndexOp::divide || let.op == IndexOp::modulo) return quotient_or_remainder(let);
  return fmt::format("{}<{}>({}, {})", let.op == IndexOp::min ? "lesser" : "greater",
                     signed_type(is_short(let.a) && is_short(let.b)), text(let.a), text(let.b));
}

int64_t IndexWriter::divisor_of(const Index& index) const {
  int64_t divisor = std::abs(index.constant());
  for (const auto& [variable, coefficient] : index.terms())
    divisor = std::gcd(divisor, checked_multiply(coefficient, multiples_[static_cast<int>(variable)]));
  return divisor;
}

}  // namespace cj::cuda
