#include "templates/contraction.h"

#include <algorithm>

namespace cj {

RegisterTile::RegisterTile(Builder& builder, Type type, int64_t rows, int64_t vectors)
    : builder_(builder), type_(type), vectors_(vectors), sums_(rows * vectors) {
  for (Value& sum : sums_) sum = builder.constant(type, 0);
}

void RegisterTile::add_products(int64_t row, const Address& scalar, const std::vector<Value>& vectors) const {
  const Value factor = builder_.broadcast(type_, scalar);
  for (int64_t v = 0; v < vectors_; ++v) builder_.accumulate(sum(row, v), vectors[v], factor);
}

std::vector<Value> RegisterTile::load_vectors(const Address& first) const {
  std::vector<Value> vectors(vectors_);
  for (int64_t v = 0; v < vectors_; ++v) vectors[v] = builder_.load(type_, first + v * type_.lanes);
  return vectors;
}

int64_t max_tile_rows(const Target& target, int64_t vectors) { return (target.vector_registers - 1) / vectors - 1; }

void add_in_tree(Value sum, const Span& span, int64_t branches, const std::function<void(Value, const Index&)>& term) {
  if (span.size == 0) return;
  if (span.size == 1) return term(sum, span.begin);
  const Value partial = like(sum, 0);
  tiles(*sum.builder, span, ceil_divide(span.size, branches),
        [&](const Span& part) { add_in_tree(partial, part, branches, term); });
  sum.builder->assign(sum, sum + partial);
}

Value sum_of_lanes(Value value) {
  std::vector<int> partners(value.type.lanes);
  for (int distance = value.type.lanes / 2; distance > 0; distance /= 2) {
    for (int lane = 0; lane < value.type.lanes; ++lane) partners[lane] = lane ^ distance;
    value = value + value.builder->shuffle(value, value, partners);
  }
  return value;
}

void reduce(Builder& builder, ir::Scalar scalar, int64_t steps, int64_t sums, const std::vector<Lookahead>& lookaheads,
            const Builder::IndexedBody& body) {
  constexpr int64_t large_tile = 20;
  const int64_t unroll = steps <= 4 ? steps : sums < large_tile ? 4 : 2;
  const int64_t line = cache_line_bytes / ir::bytes_of(scalar);
  tiles(builder, {0, steps}, unroll, [&](const Span& trip) {
    for (int64_t i = 0; i < trip.size; ++i) {
      for (const auto& [start, per_step, level] : lookaheads) {
        for (int64_t ahead = round_up(i * per_step, line); ahead < (i + 1) * per_step; ahead += line) {
          builder.prefetch(start + trip.begin * per_step + ahead, level);
        }
      }
      body(trip.begin + i);
    }
  });
}

}  // namespace cj
