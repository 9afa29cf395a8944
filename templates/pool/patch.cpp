#include "templates/pool/patch.h"

#include <bit>
#include <cfloat>

#include "compiler/ir/math.h"

namespace cj::pool {
namespace {

using enum Fold::Combine;

/// `magnitude` with the sign of x, or x itself if that is zero or NaN.
Value signed_as(Value x, Value magnitude) {
  const Value negated = magnitude * -1;
  const Value unless_negative = select_less(like(x, 0), x, magnitude, x);
  return select_less(x, like(x, 0), negated, unless_negative);
}

Value power_or_one(Value x, double exponent) { return exponent == 0 ? like(x, 1) : ir::power(x, exponent); }

}  // namespace

PatchWriter::PatchWriter(const Pooling& pool, Builder& builder, Type type, int along, const Extents& windows,
                         Unrolls unrolls)
    : pool_(pool), builder_(builder), type_(type), along_(along), unrolls_(std::move(unrolls)) {
  for (int d = first_axis; d < rank; ++d) {
    if (has_varying_divisor(d)) reciprocals_[d] = builder.task_scratch("reciprocals", type.scalar, windows[d]);
  }
}

PatchWriter::PatchWriter(const Pooling& pool, const gpu::Team& team, Type type, Unrolls unrolls)
    : pool_(pool),
      builder_(team.builder),
      type_(type),
      along_(dim::channel),
      unrolls_(std::move(unrolls)),
      team_(&team) {
  // Loads that nothing waits for within their guards can all be on their way at once.
  for (Bins& bins : bins_) bins.overhangs = true;
}

Value PatchWriter::read(const Tensor& tensor, const Lanes& lanes, double filler) const {
  return team_ ? tensor.load_or(filler, type_, lanes) : tensor.load(type_, lanes);
}

bool PatchWriter::has_varying_divisor(int d) const {
  return pool_.kind == Kind::average && !pool_.bins[d].has_one_divisor(pool_.divisor);
}

double PatchWriter::constant_scale() const {
  double divisor = pool_.given_divisor;
  for (int d = first_axis; d < rank && pool_.kind == Kind::average && pool_.divisor != Divisor::number; ++d)
    divisor *= has_varying_divisor(d) ? 1 : real(pool_.bins[d].axis.kernel);
  return ir::is_8_bit(pool_.scalar) ? divisor : 1 / divisor;
}

Value PatchWriter::reciprocal(Type type, int d, const Index& window) const {
  const Index count = pool_.bins[d].divisor_of(builder_, window, pool_.divisor);
  const Value divisor = builder_.number(type, team_ ? builder_.max(count, 1) : count);
  return ir::is_8_bit(pool_.scalar) ? divisor : like(divisor, 1) / divisor;
}

Value PatchWriter::rounded(Value result, const Box& windows, const Point& window) const {
  const auto [least, most] = ir::range_of(pool_.scalar);
  if (pool_.kind == Kind::max) return at_least(result, real(least));
  const Value average = result / over_varying_divisors(like(result, scale_), windows, window);
  return at_most(at_least(builder_.compute(ir::Op::round, average) + real(pool_.zero), real(least)), real(most));
}

void PatchWriter::find_divisors(const Box& windows) const {
  for (int d = first_axis; d < rank; ++d) {
    const std::optional<Address>& table = reciprocals_[d];
    if (!table) continue;
    builder_.loop(windows.extents[d], [&](const Index& i) {
      builder_.store(reciprocal({type_.scalar, 1}, d, windows.origin[d] + i), *table + i);
    });
  }
}

Value PatchWriter::over_varying_divisors(Value value, const Box& windows, const Point& window) const {
  for (int d = first_axis; d < rank; ++d) {
    if (!has_varying_divisor(d)) continue;
    const std::optional<Address>& table = reciprocals_[d];
    value = value * (table ? builder_.broadcast(type_, *table + (window[d] - windows.origin[d]))
                           : reciprocal(type_, d, window[d]));
  }
  return value;
}

PatchWriter::Results PatchWriter::fold(Fold::Combine combine, bool toward_outputs, const Box& patch,
                                       const Term& term) const {
  const auto walk = [&](int d, const Span& targets) {
    const bool unrolled = unrolls_(d, toward_outputs);
    return toward_outputs ? bins_[d].outputs_of(builder_, targets, unrolled)
                          : share_of(bins_[d].inputs_of(builder_, targets, unrolled), d);
  };
  const auto mark_of = [&](int d, const Index& position, const Index& tap) {
    return (pool_.indices == Indices::flat ? position : tap) * pool_.index_step(d);
  };
  const auto first_mark_of = [&](int d, const Index& output) {
    const Bins& bins = pool_.bins[d];
    const Index tap = bins.taps_inside(builder_, output).first;
    return mark_of(d, bins.start(builder_, output) + tap * bins.axis.dilation, tap);
  };
  const bool at_once =
      !pool_.is_backward && pool_.folds_at_once() && patch.extents[dim::height] * patch.extents[dim::width] == 1;
  const Fold whole{builder_, type_, along_, combine, walk, term, mark_of, first_mark_of, at_once};
  Results results = whole(patch);
  if (team_ && team_->shape.size > 1) merge_shares(whole, results);
  return results;
}

// Members take turns along the width, and those that are left over along the axes before it.
Walk PatchWriter::share_of(Walk walk, int d) const {
  if (!team_ || team_->shape.size == 1) return walk;
  Extents members{1, 1, team_->shape.size, 1, 1};
  for (const int axis : {dim::width, dim::height}) {
    const auto taps = static_cast<std::uint64_t>(std::min(bins_[axis].axis.kernel, members[dim::depth]));
    members[dim::depth] /= members[axis] = static_cast<int64_t>(std::bit_ceil(taps));
  }
  const Index own = gpu::digits_of(builder_, team_->member, members)[d];
  const int64_t step = members[d];
  return {builder_.divide(walk.steps - own + (step - 1), step), ceil_divide(walk.most_steps, step), false,
          [own, step, take = std::move(walk.take)](const Index& turn, const Walk::Visit& visit) {
            take(turn * step + own, visit);
          }};
}

void PatchWriter::merge_shares(const Fold& fold, const Results& results) const {
  for (const auto& [value, mark] : results) {
    team_->combine(mark.builder ? std::vector{value, mark} : std::vector{value},
                   [&](const auto& total, const auto& other) {
                     fold.merge_apart({total.front(), total.back()}, {other.front(), other.back()});
                   });
  }
}

PatchWriter::Results PatchWriter::norms(const Tensor& x, const Box& patch) const {
  const auto magnitude = [&](const Lanes& lanes, int64_t) { return ir::abs(read(x, lanes)); };
  Results largest = pool_.is_scaled() ? fold(max, false, patch, magnitude) : Results{};
  for (Fold::Result& scale : largest)
    scale.value = at_most(at_least(scale.value, type_.scalar == ir::Scalar::f32 ? FLT_MIN : DBL_MIN),
                          type_.scalar == ir::Scalar::f32 ? FLT_MAX : DBL_MAX);
  Results results = fold(sum, false, patch, [&](const Lanes& lanes, int64_t vector) {
    if (pool_.is_scaled()) return ir::power(magnitude(lanes, vector) / largest[vector].value, pool_.p);
    return ir::power(std::fmod(pool_.p, 2) == 0 ? read(x, lanes) : magnitude(lanes, vector), pool_.p);
  });
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].value = ir::power(results[i].value, 1 / pool_.p);
    if (pool_.is_scaled()) results[i].value = results[i].value * largest[i].value;
  }
  return results;
}

void PatchWriter::pool(const Tensor& x, const Box& windows, const Box& patch, const Take& take) const {
  const Fold::Combine combine = pool_.kind != Kind::max ? sum : pool_.finds_places() ? marked_max : max;
  // Finding places takes so many instructions that the processor cannot look far enough ahead by itself.
  constexpr int64_t far_bytes = 2 << 20, ahead_bytes = 3 << 10;
  const int bytes = ir::bytes_of(pool_.scalar);
  const bool prefetches = !team_ && combine == marked_max && type_.lanes > 1 && x.layout.span() * bytes > far_bytes;
  const auto load = [&](const Lanes& lanes, int64_t) {
    if (prefetches) builder_.prefetch(x.at(lanes.first) + ahead_bytes / bytes, 1);
    const Value value = read(x, lanes, combine == sum ? real(pool_.zero) : -INFINITY);
    return pool_.zero == 0 ? value : value + real(-pool_.zero);
  };
  const Results results = pool_.kind == Kind::norm ? norms(x, patch) : fold(combine, false, patch, load);
  for (size_t i = 0; const Lanes& lanes : vectors_of(patch, along_, type_)) {
    auto [value, mark] = results[i++];
    value = ir::is_8_bit(pool_.scalar)
                ? rounded(value, windows, lanes.first)
                : over_varying_divisors(scale_ == 1 ? value : value * scale_, windows, lanes.first);
    for (int d = first_axis; d < rank && combine == marked_max; ++d) {
      if (!pool_.bins[d].may_be_empty()) continue;
      const auto [first, end] = pool_.bins[d].taps_inside(builder_, lanes.first[d]);
      builder_.guard(end - first, {.max = 0},
                     [&, mark = mark] { builder_.assign(mark, like(mark, pool_.indices == Indices::flat ? -1 : 0)); });
    }
    const Fold::Result result{value, mark};
    team_ ? team_->lead([&] { take(result, lanes); }) : take(result, lanes);
  }
}

void PatchWriter::take_notes(const Tensor& x, const Sources& sources, const Box& patch) const {
  pool(x, patch, patch, [&](const Fold::Result& result, const Lanes& lanes) {
    if (pool_.kind == Kind::max) return sources.notes.store(result.mark, lanes);
    // A window of zeros has no gradient.
    const Value y = result.value;
    const Value bounded = pool_.is_scaled() ? at_least(y, std::pow(pool_.eps, 1 / (pool_.p - 1)))
                                            : at_least(power_or_one(y, pool_.p - 1), pool_.eps);
    const Value divisor = select_equal(y, like(y, 0), like(y, INFINITY), bounded);
    sources.notes.store(pool_.is_scaled() ? divisor : sources.dy.load(type_, lanes) / divisor, lanes);
  });
}

PatchWriter::Results PatchWriter::sums_at_maxima(const Sources& sources, const Box& patch) const {
  Results sums(vectors_of(patch, along_, type_).size());
  for (Fold::Result& sum : sums) sum.value = builder_.constant(type_, 0);
  // The windows then share the division that finds a block of channels, whatever guards they have.
  for (const Lanes& lanes : vectors_of(patch, along_, type_)) sources.notes.at(lanes.first);
  const auto unrolls = [&](int d) { return unrolls_(d, true); };
  const auto place_of = [&](const Walk::Use& use) {
    if (pool_.indices != Indices::flat) return use.tap;
    const int64_t columns = patch.extents[dim::width];
    Index position = use.target / columns * pool_.index_step(dim::height) + use.target % columns;
    for (int d = first_axis; d < rank; ++d) position.add(patch.origin[d], pool_.index_step(d));
    return position;
  };
  for_each_covering_window(builder_, bins_, patch, unrolls, [&](const Box& window, const std::vector<Walk::Use>& uses) {
    const std::vector<Lanes> vectors = vectors_of(window, along_, type_);
    std::vector<Value> taps;  // those that are known only at run time
    taps.reserve(uses.size());
    for (const Walk::Use& use : uses)
      taps.push_back(place_of(use).is_constant() ? Value{} : builder_.number(type_, place_of(use)));
    for (size_t v = 0; v < vectors.size(); ++v) {
      const Value dy = read(sources.dy, vectors[v]), mark = read(sources.notes, vectors[v]);
      for (size_t i = 0; i < uses.size(); ++i) {
        const Value total = sums[uses[i].target * vectors.size() + v].value;
        const Value tap = taps[i].builder ? taps[i] : builder_.number(type_, place_of(uses[i]));
        builder_.assign(total, select_equal(mark, tap, total + dy, total));
      }
    }
  });
  return sums;
}

void PatchWriter::gather(const Sources& sources, const Box& windows, const Box& patch, const Take& take) const {
  const std::vector<Lanes> targets = vectors_of(patch, along_, type_);
  const auto share = [&](const Lanes& window, int64_t vector) {
    if (pool_.kind == Kind::average) return over_varying_divisors(read(sources.dy, window), windows, window.first);
    if (!pool_.is_scaled()) return read(sources.notes, window);
    const Value magnitude = ir::abs(sources.x.load(type_, targets[vector]));
    const Value steepness = ir::power(magnitude / sources.notes.load(type_, window), pool_.p - 1);
    return steepness * sources.dy.load(type_, window);
  };
  const Results sums = pool_.kind == Kind::max ? sums_at_maxima(sources, patch) : fold(sum, true, patch, share);
  for (size_t i = 0; i < targets.size(); ++i) {
    Value dx = scale_ == 1 ? sums[i].value : sums[i].value * scale_;
    if (pool_.kind == Kind::norm) {
      const Value x = sources.x.load(type_, targets[i]);
      dx = dx * (pool_.p == 2 ? x : signed_as(x, power_or_one(ir::abs(x), pool_.is_scaled() ? 0 : pool_.p - 1)));
    }
    take({dx, {}}, targets[i]);
  }
}

}  // namespace cj::pool
