#include "templates/blocks/contraction.h"

#include <algorithm>

namespace cj {

void add_as_one_part(const std::vector<Value>& sums, const Builder::Body& body, Totals totals) {
  Builder& builder = *sums.front().builder;
  const Type type = sums.front().type;
  const bool is_stored = totals == Totals::in_scratch;
  const Address memory =
      is_stored ? builder.task_scratch("totals", type.scalar, std::ssize(sums) * type.lanes) : Address();
  std::vector<Value> held(sums.size());
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    is_stored ? builder.store(sums[i], memory + i * type.lanes)
              : void(held[i] = builder.compute(ir::Op::copy, sums[i]));
    builder.assign(sums[i], builder.constant(type, 0));
  }
  body();
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    builder.assign(sums[i], sums[i] + (is_stored ? builder.load(type, memory + i * type.lanes) : held[i]));
}

void add_in_parts(const std::vector<Value>& sums, int64_t steps, int64_t terms_per_step, const SpanBody& body,
                  Totals totals) {
  const int64_t most = std::max<int64_t>(most_terms_in_part(sums.front().type.scalar) / terms_per_step, 1);
  if (steps <= most) return body({0, steps});
  // Parts of one size share their code.
  int64_t size = most;
  while (steps % size != 0 && 2 * size > most) --size;
  tiles(*sums.front().builder, {0, steps}, steps % size == 0 ? size : most,
        [&](const Span& part) { add_as_one_part(sums, [&] { body(part); }, totals); });
}

RegisterTile::RegisterTile(Builder& builder, Type type, int64_t rows, int64_t vectors, const Multiplier& multiplier,
                           const std::optional<Address>& start)
    : builder_(builder), type_(type), multiplier_(multiplier), vectors_(vectors), sums_(rows * vectors) {
  for (int64_t i = 0; Value & sum : sums_) {
    const int64_t elements = i++ % vectors * type.lanes * multiplier.depth();
    sum = start ? builder.load_raw(type.lanes, *start + elements, type.lanes) : builder.constant(type, 0);
  }
}

std::vector<Sum> RegisterTile::results(const std::function<Lanes(int64_t, int64_t)>& lanes_of) const {
  std::vector<Sum> all(sums_.size());
  for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = {sums_[i], lanes_of(i / vectors_, i % vectors_)};
  return all;
}

void RegisterTile::loop(int64_t steps, int64_t terms_per_step, const Builder::IndexedBody& body, bool partition) const {
  add_in_parts(sums_, steps, terms_per_step, [&](const Span& part) {
    builder_.loop(part.size, [&](const Index& step) { body(part.begin + step); }, partition);
  });
}

void RegisterTile::reduce(int64_t steps, const std::vector<Lookahead>& lookaheads,
                          const Builder::IndexedBody& body) const {
  add_in_parts(sums_, steps, multiplier_.depth(), [&](const Span& part) {
    std::vector<Lookahead> own = lookaheads;
    for (Lookahead& one : own) one.start = one.start + part.begin * one.elements_per_step;
    cj::reduce(builder_, ir::is_dot(multiplier_.op) ? multiplier_.input : type_.scalar, part.size, std::ssize(sums_),
               own, [&](const Index& step) { body(part.begin + step); });
  });
}

void RegisterTile::add_products(int64_t row, Value factor, const std::vector<Value>& vectors) const {
  for (int64_t v = 0; v < vectors_; ++v)
    ir::is_dot(multiplier_.op) ? builder_.accumulate(sum(row, v), factor, vectors[v], multiplier_.op)
                               : builder_.accumulate(sum(row, v), vectors[v], factor);
}

Value RegisterTile::broadcast(const Address& factor) const {
  return ir::is_dot(multiplier_.op) ? builder_.broadcast_raw(type_.lanes, factor) : builder_.broadcast(type_, factor);
}

Value RegisterTile::load_vector(const Address& first, int64_t lanes) const {
  return ir::is_dot(multiplier_.op) ? builder_.load_raw(type_.lanes, first, lanes) : builder_.load(type_, first, lanes);
}

std::vector<Value> RegisterTile::load_vectors(const Address& first) const {
  std::vector<Value> vectors(vectors_);
  for (int64_t v = 0; v < vectors_; ++v) vectors[v] = load_vector(first + v * type_.lanes * multiplier_.depth());
  return vectors;
}

void add_in_tree(Value sum, const Span& span, int64_t branches, const std::function<void(Value, const Index&)>& term) {
  if (span.size == 0) return;
  if (span.size == 1) return term(sum, span.begin);
  const Value partial = like(sum, 0);
  tiles(*sum.builder, span, ceil_divide(span.size, branches),
        [&](const Span& part) { add_in_tree(partial, part, branches, term); });
  sum.builder->assign(sum, sum + partial);
}

Value fold_lanes(Value value, Value (*combine)(Value, Value)) {
  std::vector<int> partners(value.type.lanes);
  for (int distance = value.type.lanes / 2; distance > 0; distance /= 2) {
    for (int lane = 0; lane < value.type.lanes; ++lane) partners[lane] = lane ^ distance;
    value = combine(value, value.builder->shuffle(value, value, partners));
  }
  return value;
}

Value sums_of_lanes(const Target& target, Type type, int64_t count, const std::function<Value(int64_t)>& vector) {
  // Each step adds neighbours in two vectors, and packs both results into one: within pieces first, and then across
  // them.
  const std::function<Value(int64_t, int)> join = [&](int64_t first, int size) {
    if (size == 1) return vector(first);
    const Value a = join(first, size / 2);
    const int lanes = a.type.lanes, piece = std::min(lanes, target.shuffle_bytes / ir::bytes_of(a.type.scalar));
    const Value b = first + size / 2 < count ? join(first + size / 2, size / 2) : like(a, 0);
    const int group = size <= piece ? piece : lanes, unit = size <= piece ? 1 : piece;
    std::vector<int> even(lanes), odd(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int place = lane % group / unit * 2 * unit;  // in the two groups laid end to end
      even[lane] = place / group * lanes + lane / group * group + place % group + lane % unit;
      odd[lane] = even[lane] + unit;
    }
    const Value evens = a.builder->shuffle(a, b, even);
    return evens + a.builder->shuffle(a, b, odd);
  };
  return join(0, type.lanes);
}

void reduce(Builder& builder, ir::Scalar scalar, int64_t steps, int64_t sums, const std::vector<Lookahead>& lookaheads,
            const Builder::IndexedBody& body) {
  constexpr int64_t large_tile = 20;
  const int64_t unroll = steps <= 4 ? std::max<int64_t>(steps, 1) : sums < large_tile ? 4 : 2;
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
