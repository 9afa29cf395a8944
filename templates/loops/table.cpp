#include "templates/loops/table.h"

#include "templates/blocks/copy.h"

namespace cj::loops {
namespace {

constexpr int64_t entries = 256, piece = 16, pieces_in_half = entries / piece / 2;

double in_each_byte(int64_t number) { return real(number * 0x01010101); }

/// An instruction picks among one piece of the table, or gives 0. A byte's low seven bits pick in the piece of their
/// own number and in all later ones, and the picks are joined by exclusive or. So each piece is stored as its
/// difference from the next, and the upper half of the table as its difference from the lower.
class Table {
 public:
  Table(const Sweep& sweep, ir::Scalar from, ir::Scalar to, const std::function<Value(Value)>& function)
      : builder_(sweep.builder), type_(vector_for(sweep.target, ir::Scalar::u32, entries)) {
    const Address bytes = builder_.task_scratch("bytes", from, entries),
                  results = builder_.task_scratch("results", to, entries);
    builder_.loop(entries / 4, [&](const Index& word) {
      builder_.store_raw(builder_.number({ir::Scalar::u32, 1}, word * 0x04040404 + 0x03020100), bytes + word * 4, 1);
    });
    const Type reals = vector_for(sweep.target, sweep.scalar, entries);
    tiles(builder_, {0, entries}, reals.lanes, [&](const Span& run) {
      builder_.store(function(builder_.load(reals, bytes + run.begin)), results + run.begin);
    });

    differences_ = builder_.task_scratch("table", ir::Scalar::u32, 2 * pieces_in_half * type_.lanes);
    std::vector<int> repeats(type_.lanes);
    for (int lane = 0; lane < type_.lanes; ++lane) repeats[lane] = lane % (piece / 4);
    Value later_lower = builder_.constant(type_, 0), later_upper = later_lower;
    for (int64_t i = pieces_in_half - 1; i >= 0; --i) {
      const Value lower = builder_.load_raw(type_.lanes, results + i * piece, piece / 4);
      const Value upper = lower ^ builder_.load_raw(type_.lanes, results + (pieces_in_half + i) * piece, piece / 4);
      const std::array halves{lower ^ std::exchange(later_lower, lower), upper ^ std::exchange(later_upper, upper)};
      for (int half = 0; half < 2; ++half)
        builder_.store(builder_.shuffle(halves.at(half), halves.at(half), repeats), place(half, i));
    }
  }

  Type type() const { return type_; }

  /// For every byte of the words.
  Value look_up(Value words) const {
    const Value low_bits = words & in_each_byte(0x7f);
    std::array<Value, 2> found;
    for (int64_t i = 0; i < pieces_in_half; ++i) {
      const Value picks = low_bits + in_each_byte(0x70 - piece * i);
      for (int half = 0; half < 2; ++half) {
        const Value picked = builder_.compute(ir::Op::pick_bytes, builder_.load(type_, place(half, i)), picks);
        found.at(half) = i == 0 ? picked : found.at(half) ^ picked;
      }
    }
    const Value flipped = words ^ like(words, in_each_byte(0x80));
    const Value is_upper = builder_.compute(ir::Op::pick_bytes, like(words, in_each_byte(0xff)), flipped);
    return found[0] ^ builder_.compute(ir::Op::bit_and, found[1], is_upper);
  }

 private:
  Address place(int64_t half, int64_t number) const { return differences_ + (2 * number + half) * type_.lanes; }

  Builder& builder_;
  Type type_;
  Address differences_;
};

}  // namespace

bool suits_table(const Target& target, const Layout& x, const Layout& y) {
  const int along = y.fastest(y.extents);
  return target.picks_bytes && x.step(along) == 1 && y.step(along) == 1 &&
         y.extents[along] >= target.vector_bytes / 2 && volume(y.extents) >= 8 * real(entries);
}

void map_by_table(const Sweep& sweep, const Tensor& x, const Tensor& y, const std::function<Value(Value)>& function) {
  Builder& builder = sweep.builder;
  const int along = y.layout.fastest(y.layout.extents);
  const Extents box = compact_box(y.layout, {1, 1, 1, 1, 1}, sweep.elements);
  grid_of(y.layout.extents, box, sweep.target.threads).drive(builder, "table", ir::Phase::run, [&] {
    return [&, table = Table(sweep, builder.scalar_of(x.base), builder.scalar_of(y.base), function)](
               const Grid::Spans& at) {
      const Type type = table.type();
      const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
        tiles(builder, whole, d == along ? 4 * type.lanes : 1, proceed);
      };
      for_each_part(y.layout, Box(at), cut, [&](const Box& run) {
        const Address from = x.at(run.origin), to = y.at(run.origin);
        const int64_t words = run.extents[along] / 4, rest = run.extents[along] % 4;
        if (words > 0) builder.store_raw(table.look_up(builder.load_raw(type.lanes, from, words)), to, words);
        if (rest > 0) builder.store(table.look_up(builder.load(type, from + 4 * words, rest)), to + 4 * words, rest);
      });
    };
  });
}

}  // namespace cj::loops
