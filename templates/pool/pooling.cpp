#include "templates/pool/pooling.h"

namespace cj::pool {

double Pooling::taps() const {
  return real(bins[2].axis.kernel) * real(bins[3].axis.kernel) * real(bins[4].axis.kernel);
}

ir::Scalar Pooling::working_scalar(const Target& target) const {
  constexpr double exact_integers = 0x1p24, longest_sum = 0x1p14, steepest_power = 32;
  const double overlap = real(bins[2].overlap()) * real(bins[3].overlap()) * real(bins[4].overlap());
  // Flat indices may all name one position.
  const bool may_pile_up = indices == Indices::flat && real(outputs[2]) * real(outputs[3]) * real(outputs[4]) > 0x1p20;
  // A GPU converts positions both ways. A CPU fetches them, and stores them only from f64.
  const bool has_wide_positions =
      target.is_gpu() ? real(inputs[2]) * real(inputs[3]) * real(inputs[4]) > exact_integers : !is_backward;
  const bool needs_more = kind == Kind::max
                              ? (indices == Indices::flat && has_wide_positions) || taps() > exact_integers ||
                                    (is_backward && (overlap > longest_sum || may_pile_up))
                              : kind == Kind::norm && p > steepest_power;
  // In f32 a quotient of bytes could round to a tie.
  const bool has_long_divisor = ir::is_8_bit(scalar) && kind == Kind::average && taps() >= 0x1p15;
  return needs_more || has_long_divisor ? ir::Scalar::f64 : ir::arithmetic_of(scalar);
}

int64_t Pooling::index_step(int d) const {
  int64_t step = 1;
  for (int later = d + 1; later < rank; ++later)
    step = checked_multiply(step, indices == Indices::flat ? inputs[later] : bins[later].axis.kernel);
  return step;
}

Workload Pooling::workload(const Target& target) const {
  const double bytes = (volume(inputs) + volume(outputs)) * ir::bytes_of(scalar);
  const auto is_short = [](const Bins& one) {
    return std::max({one.axis.reach(1), one.axis.stride, one.axis.pad}) <= int64_t{1} << 32;
  };
  return {.least_cycles = bytes / 16 + volume(outputs) * taps() * ir::bytes_of(scalar) / (2 * target.vector_bytes),
          .is_ordinary = inputs[dim::batch] > 0 && bytes <= 0x1p44 && std::ranges::all_of(bins, is_short),
          .is_idle = inputs[dim::batch] == 0};
}

Plans<Tensors> choose_variant(const Pooling& pool, const Target& target, const Query& query) {
  std::vector variants{&plain, &tiled};
  if (pool.is_backward && pool.marks) variants.push_back(&max_scatter);
  if (pool.kind == Kind::average) variants.push_back(pool.is_backward ? &average_scatter : &runs);
  if (pool.is_backward && pool.indices == Indices::flat) variants = {&max_scatter};
  return choose(pool, target.is_gpu() ? std::vector{&threaded::plain, &threaded::patches} : variants, target, query);
}

Plans<Tensors> solve(const Pooling& pool, const Target& target, const Query& query) {
  const auto split = [&](const Query& rest) { return split_columns(pool, target, rest); };
  Plans<Tensors> best = ask<Tensors>("columns/", query, split);
  if (!query.schedule || best.empty()) merge(best, choose_variant(pool, target, query), query);
  return best;
}

}  // namespace cj::pool
