#include "templates/gpu/gemm.h"

#include <numeric>

#include "templates/gpu/bulk_tile.h"
#include "templates/gpu/items.h"

namespace cj::gpu {
namespace {

/// What one thread has of its warp's tile.
class Sums {
 public:
  Sums(Builder& builder, const Gemm::Choice& choice, Type type, const Index& thread)
      : builder_(builder),
        choice_(choice),
        type_(type),
        across_(choice.matrix || choice.warp_columns < choice.warp_rows ? 4 : 8) {
    const auto [warp_row, warp_column, row, column] =
        digits_of(builder, thread,
                  std::array{choice.rows / choice.warp_rows, choice.columns / choice.warp_columns, down(), across_});
    first_row = warp_row * choice.warp_rows;
    if (choice.matrix == Gemm::of_warpgroups)
      warpgroup_row_ = builder.divide(thread, warpgroup_threads) * Gemm::warpgroup_rows;
    first_column_ = warp_column * choice.warp_columns;
    row_ = row * (choice.matrix ? 1 : type.lanes);
    column_ = column * (choice.matrix ? 2 : type.lanes);
    const int64_t count = choice.warp_rows * choice.warp_columns / warp_threads;
    const Type each{type.scalar, choice.matrix ? static_cast<int>(count) : type.lanes};
    values_.resize(count / each.lanes);
    for (Value& value : values_) value = builder.constant(each, 0);
  }

  void add_products(const Tile& a, const Tile& b, const Index& copy) const {
    const int64_t step = choice_.matrix ? ir::matrix_depth_bytes / ir::bytes_of(a.shape().scalar) : 1;
    for (int64_t depth = 0; depth < choice_.depth; depth += step) {
      if (!choice_.matrix) {
        add_outer_product(a.at(copy, first_row + row_, depth), b.at(copy, first_column_ + column_, depth));
        continue;
      }
      builder_.add_product(values_[0], a.matrix(copy, first_row, depth, choice_.warp_rows),
                           b.matrix(copy, first_column_, depth, choice_.warp_columns));
    }
  }

  void add_products(const BulkTile& a, const BulkTile& b, const Index& round) const {
    for (int64_t depth = 0; depth < choice_.depth; depth += choice_.depth * ir::matrix_depth_bytes / ir::line_bytes) {
      builder_.add_product(values_[0], a.matrix(round, warpgroup_row_, depth, Gemm::warpgroup_rows),
                           b.matrix(round, 0, depth, choice_.columns), true);
    }
  }

  /// `first` is the place of the warp's first row.
  void store(const Address& first, int64_t pitch) const {
    const Address own = first + row_ * pitch + first_column_ + column_;
    for (int lane = 0; choice_.matrix && lane < values_[0].type.lanes; lane += 2) {
      const int64_t tile = lane / 2, tiles = choice_.warp_columns / 8;
      builder_.store(builder_.shuffle(values_[0], values_[0], {lane, lane + 1}),
                     own + tile / tiles * 8 * pitch + tile % tiles * 8);
    }
    for (int64_t i = 0; !choice_.matrix && i < std::ssize(values_); ++i) {
      const int64_t row = i / vectors(), spread_row = row / type_.lanes * type_.lanes * down() + row % type_.lanes;
      builder_.store(values_[i], own + spread_row * pitch + i % vectors() * across_ * type_.lanes);
    }
  }

  Index first_row;  // of the warp

 private:
  int64_t down() const { return warp_threads / across_; }
  int64_t vectors() const { return choice_.warp_columns / across_ / type_.lanes; }  // in a row

  // A thread's vectors lie apart, so that those of its neighbours fill the banks between.
  void add_outer_product(const Address& a, const Address& b) const {
    std::vector<Value> columns(vectors());
    for (int64_t v = 0; v < vectors(); ++v) columns[v] = builder_.load(type_, b + v * across_ * type_.lanes);
    for (int64_t first = 0; first < choice_.warp_rows / down(); first += type_.lanes) {
      const Value rows = builder_.load(type_, a + first * down());
      for (int lane = 0; lane < type_.lanes; ++lane) {
        const Value factor = builder_.shuffle(rows, rows, std::vector<int>(type_.lanes, lane));
        for (int64_t v = 0; v < vectors(); ++v)
          builder_.accumulate(values_[(first + lane) * vectors() + v], factor, columns[v]);
      }
    }
  }

  Builder& builder_;
  const Gemm::Choice& choice_;
  Type type_;
  int64_t across_;  // threads of a warp that lie side by side
  Index warpgroup_row_, first_column_, row_, column_;
  std::vector<Value> values_;
};

class Writer : Gemm {
 public:
  Writer(const Gemm& plan, Builder& builder) : Gemm(plan), builder_(builder) {}

  void write() const {
    const Layout layout = dense_layout({1, 1, product_.groups, product_.rows, product_.columns}, channels_first);
    const int64_t part_step = round_up(layout.span(), type_.lanes);
    const Tensor parts{&builder_, parts_ == 1 ? Address{} : builder_.scratch("parts", type_.scalar, parts_ * part_step),
                       layout};
    builder_.stage(
        "gemm", ir::Phase::run, parts_ * product_.groups * row_tiles_ * column_tiles_, threads_,
        [&](const Index& task, const Index& thread) {
          const Place place = place_of(task, thread);
          const Sums sums(builder_, choice_, type_, thread);
          builder_.with_temporary_memory([&] { is_bulk() ? multiply_in_bulk(place, sums) : multiply(place, sums); });
          if (parts_ == 1)
            return hand_over(place, sums, std::gcd<int64_t>(product_.run, 2 * type_.lanes), product_.finish);
          hand_over(place, sums, run_along(layout, dim::width, type_.lanes),
                    [&](Value value, const Index& group, const Index& row, const Index& column) {
                      builder_.store(value, parts.at({0, 0, group, row, column}) + place.part * part_step);
                    });
        });
    if (parts_ == 1) return;
    add_parts(parts, type_.scalar, parts_, part_step, product_.run, [&](Value sum, const Lanes& lanes) {
      product_.finish(sum, lanes.first[dim::depth], lanes.first[dim::height], lanes.first[dim::width]);
    });
  }

 private:
  struct Place {
    Index thread, part, group, row, column;
  };

  // Tasks that run together share the larger factor, which then leaves memory once.
  Place place_of(const Index& task, const Index& thread) const {
    const auto [part, group, slow, fast] = digits_of(
        builder_, task,
        std::array{parts_, product_.groups, std::max(row_tiles_, column_tiles_), std::min(row_tiles_, column_tiles_)});
    const bool is_tall = row_tiles_ >= column_tiles_;
    return {thread, part, group, (is_tall ? slow : fast) * choice_.rows, (is_tall ? fast : slow) * choice_.columns};
  }

  Index steps_from(const Index& first) const {
    return steps_ % part_steps_ == 0 ? part_steps_ : builder_.min(part_steps_, Index(steps_) - first);
  }

  void multiply(const Place& place, const Sums& sums) const {
    const Tile a(builder_, product_.a, a_, copies(), "a", place.thread, place.group, place.row);
    const Tile b(builder_, product_.b, b_, copies(), "b", place.thread, place.group, place.column);
    const Index first = place.part * part_steps_, steps = steps_from(first);
    const auto fill = [&](const Index& step, const Builder::Body& meanwhile) {
      const std::vector<ir::Condition> is_wanted{{step - steps, {.max = -1}}};
      const Index copy = builder_.modulo(step, copies()), depth = (first + step) * choice_.depth;
      const Tile::Filling of_a = a.filling(copy, depth), of_b = b.filling(copy, depth);
      builder_.guard(is_wanted, [&] {
        of_a.start();
        of_b.start();
      });
      meanwhile();
      builder_.guard(is_wanted, [&] {
        of_a.finish();
        of_b.finish();
      });
    };
    const auto ahead = static_cast<int>(choice_.ahead);
    for (int step = 0; step <= ahead; ++step) {
      if (step > 0) builder_.barrier(ahead);
      fill(step, [] {});
    }
    builder_.loop(0, steps, [&](const Index& step) {
      builder_.barrier(ahead);
      fill(step + (ahead + 1), [&] { sums.add_products(a, b, builder_.modulo(step, copies())); });
    });
  }

  // A step's products start before those of the last have ended, whose copy of the tiles is then filled again.
  void multiply_in_bulk(const Place& place, const Sums& sums) const {
    const BulkTile a(builder_, product_.a, choice_.rows, copies(), "a", place.row);
    const BulkTile b(builder_, product_.b, choice_.columns, copies(), "b", place.column);
    const Index first = place.part * part_steps_, steps = steps_from(first);
    const auto fill = [&](const Index& step) {
      builder_.guard(step - steps, {.max = -1}, [&] {
        a.fill(step, (first + step) * choice_.depth);
        b.fill(step, (first + step) * choice_.depth);
      });
    };
    builder_.open_ring(a.boxes() + b.boxes(), static_cast<int>(copies()));
    builder_.loop(copies(), fill);
    builder_.loop(0, steps, [&](const Index& step) {
      builder_.await(step);
      sums.add_products(a, b, step);
      if (copies() == part_steps_) return;
      builder_.barrier(1);
      builder_.guard(step, {.min = 1}, [&] { fill(step + (copies() - 1)); });
    });
    builder_.barrier();
  }

  void hand_over(const Place& place, const Sums& sums, int64_t run, const Product::Finisher& finish) const {
    const int64_t rows = piece_rows(), pitch = piece_pitch();
    const Address piece = builder_.shared("sums", piece_scalar(), rows * pitch);
    builder_.loop(choice_.rows / rows, [&](const Index& number) {
      const Index own_row = sums.first_row - number * rows;
      if (!is_bulk() || rows < choice_.rows) builder_.barrier();
      builder_.guard(own_row, {0, rows - 1}, [&] { sums.store(piece + own_row * pitch, pitch); });
      builder_.barrier();
      const int64_t vectors = rows * choice_.columns / run;
      builder_.loop(ceil_divide(vectors, threads_), [&](const Index& round) {
        const auto [line, vector] = divided(builder_, round * threads_ + place.thread, choice_.columns / run);
        const Index row = place.row + number * rows + line, column = place.column + vector * run;
        const Address source = piece + line * pitch + vector * run;
        const std::array<ir::Condition, 3> is_inside{
            {{line, {.max = rows - 1}}, {row, {.max = product_.rows - 1}}, {column, {.max = product_.columns - 1}}}};
        builder_.guard(is_inside, [&] {
          finish(builder_.load({type_.scalar, static_cast<int>(run)}, source), place.group, row, column);
        });
      });
    });
  }

  Builder& builder_;
};

}  // namespace

Gemm::Gemm(const Product& product, const Gpu& gpu, const Choice& choice)
    : product_(product),
      gpu_(gpu),
      choice_(choice),
      type_{product.scalar(), product.scalar() == ir::Scalar::f64 ? 2 : 4},
      threads_(choice.rows / choice.warp_rows * (choice.columns / choice.warp_columns) * warp_threads),
      row_tiles_(ceil_divide(product.rows, choice.rows)),
      column_tiles_(ceil_divide(product.columns, choice.columns)),
      steps_(ceil_divide(product.depth(), choice.depth)),
      part_steps_(ceil_divide(steps_, choice.parts)),
      parts_(ceil_divide(steps_, part_steps_)),
      a_(product.a, gpu, choice.rows, choice.depth, threads_, choice.matrix != 0),
      b_(product.b, gpu, choice.columns, choice.depth, threads_, choice.matrix != 0) {}

int64_t Gemm::tile_bytes() const {
  return copies() * (is_bulk() ? (choice_.rows + choice_.columns) * ir::line_bytes
                               : (a_.elements() + b_.elements()) * ir::bytes_of(a_.scalar));
}

int64_t Gemm::piece_rows() const {
  constexpr int64_t free_bytes = 300;  // for each thread: so little keeps out no task that the registers let in
  const int64_t most_bytes = std::max(tile_bytes(), is_bulk() ? free_bytes * threads_ : 0);
  int64_t rows = choice_.rows;
  while (rows > choice_.warp_rows && piece_bytes(rows) > most_bytes) rows /= 2;
  return rows;
}

ir::Scalar Gemm::piece_scalar() const {
  const bool may_round = choice_.matrix && parts_ == 1 && product_.is_only_stored && ir::is_half(product_.a.scalar);
  return may_round ? product_.a.scalar : type_.scalar;
}

void Gemm::build(Builder& builder) const { Writer(*this, builder).write(); }

}  // namespace cj::gpu
