#include "templates/pool/patch.h"

#include <cfloat>

#include "compiler/ir/math.h"
#include "templates/cost.h"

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
    : pool_(pool),
      builder_(builder),
      type_(type),
      along_(along),
      unrolls_(std::move(unrolls)),
      scale_(1 / pool.given_divisor) {
  for (int d = first_axis; d < rank && pool.kind == Kind::average; ++d) {
    if (!pool.bins[d].has_one_divisor(pool.divisor)) {
      reciprocals_[d] = builder.task_scratch("reciprocals", type.scalar, windows[d]);
    } else if (pool.divisor != Divisor::number) {
      scale_ /= real(pool.bins[d].axis.kernel);
    }
  }
}

void PatchWriter::find_divisors(const Box& windows) const {
  for (int d = first_axis; d < rank; ++d) {
    const std::optional<Address>& table = reciprocals_[d];
    if (!table) continue;
    builder_.loop(windows.extents[d], [&](const Index& i) {
      const Value divisor =
          builder_.number({type_.scalar, 1}, pool_.bins[d].divisor_of(builder_, windows.origin[d] + i, pool_.divisor));
      builder_.store(like(divisor, 1) / divisor, *table + i);
    });
  }
}

Value PatchWriter::over_varying_divisors(Value value, const Box& windows, const Point& window) const {
  for (int d = first_axis; d < rank; ++d) {
    if (const std::optional<Address>& table = reciprocals_[d])
      value = value * builder_.broadcast(type_, *table + (window[d] - windows.origin[d]));
  }
  return value;
}

PatchWriter::Results PatchWriter::fold(Fold::Combine combine, bool toward_outputs, const Box& patch,
                                       const Term& term) const {
  const auto walk = [&](int d, const Span& targets) {
    const bool unrolled = unrolls_(d, toward_outputs);
    return toward_outputs ? pool_.bins[d].outputs_of(builder_, targets, unrolled)
                          : pool_.bins[d].inputs_of(builder_, targets, unrolled);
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
  return Fold{builder_, type_, along_, combine, walk, term, mark_of, first_mark_of, at_once}(patch);
}

PatchWriter::Results PatchWriter::norms(const Tensor& x, const Box& patch) const {
  const auto magnitude = [&](const Lanes& lanes, int64_t) { return ir::abs(x.load(type_, lanes)); };
  Results largest = pool_.is_scaled() ? fold(max, false, patch, magnitude) : Results{};
  for (Fold::Result& scale : largest)
    scale.value = at_most(at_least(scale.value, type_.scalar == ir::Scalar::f32 ? FLT_MIN : DBL_MIN),
                          type_.scalar == ir::Scalar::f32 ? FLT_MAX : DBL_MAX);
  Results results = fold(sum, false, patch, [&](const Lanes& lanes, int64_t vector) {
    if (pool_.is_scaled()) return ir::power(magnitude(lanes, vector) / largest[vector].value, pool_.p);
    return ir::power(std::fmod(pool_.p, 2) == 0 ? x.load(type_, lanes) : magnitude(lanes, vector), pool_.p);
  });
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].value = ir::power(results[i].value, 1 / pool_.p);
    if (pool_.is_scaled()) results[i].value = results[i].value * largest[i].value;
  }
  return results;
}

void PatchWriter::pool(const Tensor& x, const Box& windows, const Box& patch, const Sink& sink) const {
  const Fold::Combine combine = pool_.kind != Kind::max ? sum : pool_.finds_places() ? marked_max : max;
  // Finding places takes so many instructions that the processor cannot look far enough ahead by itself.
  constexpr int64_t far_bytes = 2 << 20, ahead_bytes = 3 << 10;
  const int bytes = ir::bytes_of(pool_.scalar);
  const bool prefetches = combine == marked_max && type_.lanes > 1 && x.layout.span() * bytes > far_bytes;
  const auto load = [&](const Lanes& lanes, int64_t) {
    if (prefetches) builder_.prefetch(x.at(lanes.first) + ahead_bytes / bytes, 1);
    return x.load(type_, lanes);
  };
  const Results results = pool_.kind == Kind::norm ? norms(x, patch) : fold(combine, false, patch, load);
  for (size_t i = 0; const Lanes& lanes : vectors_of(patch, along_, type_)) {
    auto [value, mark] = results[i++];
    value = over_varying_divisors(scale_ == 1 ? value : value * scale_, windows, lanes.first);
    for (int d = first_axis; d < rank && combine == marked_max; ++d) {
      if (!pool_.bins[d].may_be_empty()) continue;
      const auto [first, end] = pool_.bins[d].taps_inside(builder_, lanes.first[d]);
      builder_.guard(end - first, {.max = 0},
                     [&, mark = mark] { builder_.assign(mark, like(mark, pool_.indices == Indices::flat ? -1 : 0)); });
    }
    sink({value, mark}, lanes);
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
  for_each_covering_window(
      builder_, pool_.bins, patch, unrolls, [&](const Box& window, const std::vector<Walk::Use>& uses) {
        const std::vector<Lanes> vectors = vectors_of(window, along_, type_);
        std::vector<Value> taps;  // those that are known only at run time
        taps.reserve(uses.size());
        for (const Walk::Use& use : uses)
          taps.push_back(use.tap.is_constant() ? Value{} : builder_.number(type_, use.tap));
        for (size_t v = 0; v < vectors.size(); ++v) {
          const Value dy = sources.dy.load(type_, vectors[v]), mark = sources.notes.load(type_, vectors[v]);
          for (size_t i = 0; i < uses.size(); ++i) {
            const Value total = sums[uses[i].target * vectors.size() + v].value;
            const Value tap = taps[i].builder ? taps[i] : builder_.number(type_, uses[i].tap);
            builder_.assign(total, select_equal(mark, tap, total + dy, total));
          }
        }
      });
  return sums;
}

void PatchWriter::gather(const Sources& sources, const Box& windows, const Box& patch, const Sink& sink) const {
  const std::vector<Lanes> targets = vectors_of(patch, along_, type_);
  const auto share = [&](const Lanes& window, int64_t vector) {
    if (pool_.kind == Kind::average)
      return over_varying_divisors(sources.dy.load(type_, window), windows, window.first);
    if (!pool_.is_scaled()) return sources.notes.load(type_, window);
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
    sink({dx, {}}, targets[i]);
  }
}

}  // namespace cj::pool
