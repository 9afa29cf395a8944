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
