#include "templates/operator/sweep.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "compiler/ir/math.h"
#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/gpu/items.h"

namespace cj {
namespace {

constexpr int64_t unroll = 4;
constexpr Extents one_element{1, 1, 1, 1, 1};

int vector_dimension(const Layout& layout) { return layout.fastest(layout.extents); }
bool is_empty(const Extents& extents) { return std::ranges::count(extents, 0) > 0; }
int64_t product(const Extents& extents) { return dense_layout(extents, channels_first).span(); }

/// Cuts a box into runs of a few vectors, in the layout's order. It leaves whole the dimensions in which `cut` is 1.
void for_each_run(Builder& builder, const Layout& layout, Type type, const Box& box, const Extents& cut,
                  const std::function<void(const Box&)>& body) {
  const auto in_runs = [&](int d, const Span& whole, const SpanBody& proceed) {
    cut[d] == 1 ? proceed(whole)
                : tiles(builder, whole, d == vector_dimension(layout) ? unroll * type.lanes : 1, proceed);
  };
  for_each_part(layout, box, in_runs, body);
}

std::vector<Lanes> vectors_of(const Box& run, int along, Type type) {
  std::vector<Lanes> vectors;
  for (int64_t first = 0; first < run.extents[along]; first += type.lanes) {
    vectors.push_back(
        {moved(run.origin, along, first), along, std::min<int64_t>(type.lanes, run.extents[along] - first)});
  }
  return vectors;
}

Value first_lanes(Value value, int64_t count, double filler) {
  if (count == value.type.lanes) return value;
  std::vector<int> picks(value.type.lanes);
  for (int i = 0; i < value.type.lanes; ++i) picks[i] = i < count ? i : value.type.lanes + i;
  return value.builder->shuffle(value, like(value, filler), std::move(picks));
}

/// Stores vectors only at multiples of their size, and single elements before and after those.
void copy_in_aligned_vectors(Builder& builder, Type type, const Address& from, const Address& to, int64_t count,
                             const Address& ahead) {
  const auto copy = [&](Type unit, const Index& first) { builder.store(builder.load(unit, from + first), to + first); };
  const auto copy_element = [&](const Index& i) { copy({type.scalar, 1}, i); };
  const Index head = builder.modulo(to.offset * -1, type.lanes),
              vectors = builder.divide(head * -1 + count, type.lanes);
  builder.prefetch(to + (count - 1), 1);  // or its store would hold up those behind it
  builder.loop(0, head, copy_element);
  builder.loop(0, vectors, [&](const Index& i) {
    builder.prefetch(ahead + i * type.lanes, 1);
    copy(type, head + i * type.lanes);
  });
  builder.loop(head + vectors * type.lanes, count, copy_element);
}

using gpu::Monoid;

/// A reduction in parts, which keep rounding errors small and give all tasks work. A second stage adds them in f64.
class SplitSum {
 public:
  SplitSum(const Sweep& sweep, const std::string& name, const Layout& layout, const Extents& kept,
           const Sweep::Term& term, const Monoid& monoid)
      : sweep_(sweep),
        builder_(sweep.builder),
        name_(name),
        layout_(layout),
        kept_(kept),
        term_(term),
        identity_(monoid.identity),
        add_(monoid.combine) {
    for (int d = 0; d < rank; ++d) reduced_[d] = kept[d] == 1 ? layout.extents[d] : 1;
  }

  void write(const Sweep::Finish& finish) const {
    if (is_empty(reduced_)) {
      return sweep_.map(name_, dense_like(layout_, kept_),
                        [&](Type type, const Lanes& lanes) { finish(builder_.constant(type, identity_), lanes); });
    }
    const bool is_gpu = sweep_.target.is_gpu();
    const int64_t parts = is_gpu ? parts_of_teams() : product(boxes());
    const auto add_terms = [&](const TakePart& take) { is_gpu ? add_in_teams(take) : add_in_boxes(take); };
    if (parts == 1) return add_terms([&](const Index&, Value total, const Lanes& lanes) { finish(total, lanes); });

    const int64_t step = product(kept_);
    const Tensor first{&builder_, builder_.scratch("parts", sweep_.scalar, checked_multiply(parts, step)),
                       dense_like(layout_, kept_)};
    const auto part = [&](const Index& number) { return Tensor{&builder_, first.base + number * step, first.layout}; };
    add_terms([&](const Index& number, Value total, const Lanes& lanes) { part(number).store(total, lanes); });
    if (is_gpu) return gpu::add_parts(first, ir::Scalar::f64, parts, step, 1, finish, {identity_, add_});
    const Sweep wide{builder_, sweep_.target, ir::Scalar::f64, std::max<int64_t>(sweep_.elements / parts, 64)};
    wide.map("add_parts", first.layout, [&](Type type, const Lanes& lanes) {
      const Value total = builder_.constant(type, identity_);
      builder_.loop(parts,
                    [&](const Index& number) { builder_.assign(total, add_(total, part(number).load(type, lanes))); });
      finish(total, lanes);
    });
  }

 private:
  using TakePart = std::function<void(const Index& part, Value, const Lanes&)>;

  bool reduces_vectors() const { return kept_[vector_dimension(layout_)] == 1; }

  /// It has enough terms of each total that the parts are far smaller than the tensor.
  Extents box() const {
    constexpr int64_t least_terms = 256;
    Extents box = compact_box(layout_, one_element, sweep_.elements), terms = box;
    for (int d = 0; d < rank; ++d) terms[d] = std::min(box[d], reduced_[d]);
    Layout reduced = layout_;
    reduced.extents = reduced_;
    terms = compact_box(reduced, terms, least_terms);
    for (int d = 0; d < rank; ++d) box[d] = std::max(box[d], terms[d]);
    return box;
  }
  /// Along each reduced dimension.
  Extents boxes() const {
    Extents counts = box();
    for (int d = 0; d < rank; ++d) counts[d] = ceil_divide(reduced_[d], counts[d]);
    return counts;
  }

  void add_in_boxes(const TakePart& take) const {
    const Extents size = box(), counts = boxes();
    const Grid grid = grid_of(layout_.extents, size, sweep_.target.threads);
    grid.drive(builder_, name_, ir::Phase::run, [&](const Grid::Spans& at) {
      Index part;
      for (int d = 0; d < rank; ++d) {
        if (counts[d] > 1) part = part * counts[d] + builder_.divide(at[d].begin, size[d]);
      }
      add_box(Box(at), [&](Value total, const Lanes& lanes) { take(part, total, lanes); });
    });
  }

  void add_box(const Box& box, const Sweep::Finish& finish) const {
    const int along = vector_dimension(layout_);
    const Type type = vector_for(sweep_.target, sweep_.scalar, box.extents[along]);
    if (!reduces_vectors() && box.extents[along] > unroll * type.lanes) return add_box_in_memory(box, finish);
    for_each_run(builder_, layout_, type, box, kept_, [&](const Box& outer) {
      std::vector<Value> sums(std::min(unroll, ceil_divide(outer.extents[along], type.lanes)));
      for (Value& sum : sums) sum = builder_.constant(type, identity_);
      for_each_run(builder_, layout_, type, outer, reduced_, [&](const Box& run) {
        for (size_t i = 0; const Lanes& lanes : vectors_of(run, along, type)) {
          const Value term = term_(type, lanes), sum = sums[i++];
          builder_.assign(sum, add_(sum, reduces_vectors() ? first_lanes(term, lanes.count, identity_) : term));
        }
      });
      if (reduces_vectors()) sums = {fold_lanes(std::accumulate(sums.begin() + 1, sums.end(), sums[0], add_), add_)};
      for (size_t i = 0; const Lanes& lanes : vectors_of(distinct_part(outer, kept_), along, type))
        finish(sums[i++], lanes);
    });
  }

  /// For more totals in a row than registers hold. Hardware prefetches only if the terms come in memory's order.
  void add_box_in_memory(const Box& box, const Sweep::Finish& finish) const {
    const Region region{sweep_, name_, layout_, box};
    const Box totals = distinct_part(box, kept_);
    const Tensor sums = broadcast_to(region.buffer("sums", totals), box.extents);
    region.each(totals, [&](Type type, const Lanes& lanes) { sums.store(builder_.constant(type, identity_), lanes); });
    region.each(box, [&](Type type, const Lanes& lanes) {
      const Value term = term_(type, lanes);
      sums.store(add_(sums.load(type, lanes), term), lanes);
    });
    region.each(totals, [&](Type type, const Lanes& lanes) { finish(sums.load(type, lanes), lanes); });
  }

  gpu::Team::Shape team_shape() const {
    const int64_t most = gpu::task_threads / (reduces_vectors() ? 1 : warp_threads);
    const auto size = static_cast<std::uint64_t>(std::clamp<int64_t>(product(reduced_) / unroll, 1, most));
    return {static_cast<int64_t>(std::bit_floor(size)), reduces_vectors()};
  }
  int64_t parts_of_teams() const {
    constexpr int64_t least_terms = 16, most_terms = 1 << 14, enough_threads = 1 << 18;
    const int64_t members = team_shape().size, terms = ceil_divide(product(reduced_), members);
    return std::max(std::min(terms / least_terms, enough_threads / members / product(kept_)),
                    ceil_divide(terms, most_terms));
  }

  void add_in_teams(const TakePart& take) const {
    const gpu::Patchwork totals(dense_like(layout_, kept_)), terms(dense_like(layout_, reduced_));
    const int64_t parts = parts_of_teams(), members = team_shape().size,
                  rounds = ceil_divide(terms.count(), parts * members);
    const Type type{sweep_.scalar, 1};
    const auto add = [&](const Index& item, const gpu::Team& team) {
      const auto [part, number] = gpu::digits_of(builder_, item, std::array{parts, totals.count()});
      const Point total = totals.origin(builder_, number);
      const Value sum = builder_.constant(type, identity_);
      builder_.loop(rounds, [&](const Index& round) {
        const Index term = (part * rounds + round) * members + team.member;
        builder_.guard(std::array{team.has_item, ir::Condition{term, {.max = terms.count() - 1}}}, [&] {
          Point point = terms.origin(builder_, term);
          for (int d = 0; d < rank; ++d) point[d].add(total[d]);
          builder_.assign(sum, add_(sum, term_(type, {point, dim::width, 1})));
        });
      });
      team.add_up({sum}, {identity_, add_});
      team.lead([&] { take(part, sum, {total, dim::width, 1}); });
    };
    gpu::for_each_item(builder_, name_, ir::Phase::run, parts * totals.count(), team_shape(), add);
  }

  const Sweep& sweep_;
  Builder& builder_;
  const std::string& name_;
  const Layout& layout_;
  Extents kept_, reduced_{};
  const Sweep::Term& term_;
  double identity_;
  Value (*add_)(Value, Value);
};

}  // namespace

void Sweep::map(const std::string& name, const Layout& layout, const Body& body) const {
  regions(name, layout, {}, [&](const Region& region) { region.each(region.box, body); });
}

void Sweep::regions(const std::string& name, const Layout& layout, std::optional<int> whole,
                    const std::function<void(const Region&)>& body) const {
  if (is_empty(layout.extents)) return;
  if (target.is_gpu()) return body({*this, name, layout, Box(layout.extents)});
  constexpr int64_t least_run = 256;  // of neighbours in memory, so that the hardware prefetches
  Extents box = compact_box(layout, one_element, std::min(elements, least_run));
  if (whole) box[*whole] = layout.extents[*whole];
  const Grid grid = grid_of(layout.extents, compact_box(layout, box, elements), target.threads);
  grid.drive(builder, name, ir::Phase::run, [&](const Grid::Spans& at) { body({*this, name, layout, Box(at)}); });
}

void Sweep::sum(const std::string& name, const Layout& layout, const Extents& kept, const Term& term,
                const Finish& finish) const {
  if (!is_empty(kept)) SplitSum(*this, name, layout, kept, term, {}).write(finish);
}

void Sweep::maximum(const std::string& name, const Layout& layout, const Extents& kept, const Term& term,
                    const Finish& finish) const {
  if (!is_empty(kept)) SplitSum(*this, name, layout, kept, term, {-INFINITY, ir::maximum}).write(finish);
}

Tensor Sweep::buffer(const std::string& name, const Layout& model, const Extents& extents) const {
  const Layout layout = dense_like(model, extents);
  return {&builder, builder.scratch(name, scalar, layout.span()), layout};
}

void Region::each(const Box& part, const Sweep::Body& body) const {
  each_run(part, {}, [&](Type type, const std::vector<Lanes>& run) {
    for (const Lanes& lanes : run) body(type, lanes);
  });
}

void Region::each_run(const Box& part, const Prologue& prologue, const RunBody& body) const {
  if (is_empty(part.extents)) return;
  const int along = vector_dimension(layout);
  if (!sweep.target.is_gpu()) {
    const Type type = vector_for(sweep.target, sweep.scalar, part.extents[along]);
    if (prologue) prologue(type, along);
    return for_each_run(sweep.builder, layout, type, part, Extents{},
                        [&](const Box& run) { body(type, vectors_of(run, along, type)); });
  }
  Layout visited = layout;
  visited.extents = part.extents;
  const int64_t widest = vector_dimension(visited) == along ? 16 / ir::bytes_of(sweep.scalar) : 1;
  gpu::for_each_vector(sweep.builder, name, ir::Phase::run, visited, std::gcd(sweep.elements, widest),
                       [&](Lanes lanes) {
                         for (int d = 0; d < rank; ++d) lanes.first[d].add(part.origin[d]);
                         const Type type{sweep.scalar, static_cast<int>(lanes.count)};
                         if (prologue) prologue(type, lanes.along);
                         body(type, {lanes});
                       });
}

Tensor Region::buffer(const std::string& label, const Box& part) const {
  if (sweep.target.is_gpu()) return sweep.buffer(label, layout, part.extents).placed_at(part.origin);
  return task_buffer(sweep.builder, label, sweep.scalar, dense_like(layout, part.extents)).placed_at(part.origin);
}

void Region::write(const Tensor& output, const Tensor& source, const std::function<void(const Tensor&)>& fill) const {
  const Type line{sweep.scalar, cache_line_bytes / ir::bytes_of(sweep.scalar)};
  Layout part = output.layout;
  part.extents = box.extents;
  const bool splits_lines = sweep.builder.is_streamed(output.base) && sweep.target.vector_bytes == cache_line_bytes &&
                            box.extents[vector_dimension(layout)] % line.lanes != 0;
  // A short run is mostly its two ends, and a long one would not stay in the caches.
  const bool is_one_fair_run =
      part.block == 1 && part.is_dense() && part.span() / line.lanes >= 16 && part.span() <= 16 * sweep.elements;
  if (!splits_lines || !is_one_fair_run) return fill(output);
  const Tensor joined = buffer("joined", box);
  fill(joined);
  Point last = box.origin;
  for (int d = 0; d < rank; ++d) last[d].add(box.extents[d] - 1);
  copy_in_aligned_vectors(sweep.builder, line, joined.at(box.origin), output.at(box.origin), part.span(),
                          source.at(last));
}

Tensor broadcast_to(Tensor tensor, const Extents& extents) {
  tensor.layout.extents = extents;
  return tensor;
}

Extents distinct_extents(const Tensor& tensor, const Extents& original) {
  Extents extents = tensor.layout.extents;
  for (int d = 0; d < rank; ++d) extents[d] = original[d] == 1 ? 1 : extents[d];
  return extents;
}

Box distinct_part(Box box, const Extents& distinct) {
  for (int d = 0; d < rank; ++d) box = distinct[d] == 1 ? box.with(d, {}) : box;
  return box;
}

void join_rows(std::initializer_list<Tensor*> tensors) {
  std::vector<const Layout*> layouts;
  for (const Tensor* tensor : tensors) layouts.push_back(&tensor->layout);
  const Extents joined = joined_rows(layouts.front()->extents, layouts);
  for (Tensor* tensor : tensors) tensor->layout.extents = joined;
}

}  // namespace cj
