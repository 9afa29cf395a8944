#include "templates/gpu/factor.h"

#include <algorithm>

namespace cj::gpu {
namespace {

constexpr int64_t vector_bytes = 16, bank_row_bytes = 128;

}  // namespace

Factor Factor::transposed() const {
  Factor other{scalar, depth, rows, !is_deep, run, spread, finding, false, is_mapped, {}, locate, prologue};
  if (find)
    other.find = [find = find](const Index& group, const Index& row, const Index& deep) {
      return find(group, deep, row);
    };
  return other;
}

Tile::Shape::Shape(const Factor& factor, const Gpu& gpu, int64_t rows, int64_t depth, int64_t threads,
                   bool for_matrix_units)
    : rows(rows),
      depth(depth),
      threads(threads),
      scalar(for_matrix_units ? factor.scalar : ir::arithmetic_of(factor.scalar)),
      reads_deep(factor.is_deep),
      is_deep(for_matrix_units && factor.is_deep) {
  const int64_t bytes = ir::bytes_of(scalar);
  run = std::min({factor.run, vector_bytes / bytes, rows * depth / threads});
  // The padding puts the lines that a warp reads together in different banks.
  const int64_t padding = for_matrix_units && !is_deep ? 8 : vector_bytes / bytes;
  row_step = is_deep ? depth + padding : 1;
  depth_step = is_deep ? 1 : rows + padding;
  is_copied = gpu.has_matrix_units && scalar == factor.scalar && (run == 1 || !transposes()) && run * bytes >= 4 &&
              !factor.prologue.apply;
}

Tile::Tile(Builder& builder, const Factor& factor, const Shape& shape, int64_t copies, const char* name,
           const Index& thread, const Index& group, const Index& first_row)
    : builder_(builder),
      factor_(factor),
      shape_(shape),
      memory_(builder.shared(name, shape.scalar, copies * shape.elements())),
      group_(group) {
  // Threads lie along lines of memory. A transposing store is free of conflicts for eight elements of a line.
  const int64_t length = shape.reads_deep ? shape.depth : shape.rows, lines = shape.rows * shape.depth / length;
  const int64_t along = std::clamp((shape.transposes() ? 8 : length) / shape.run,
                                   std::max<int64_t>(shape.threads / lines, 1), shape.threads);
  const auto [own_line, own_vector] = divided(builder, thread, along);
  for (int64_t first_line = 0; first_line < lines; first_line += shape.threads / along) {
    Index line = own_line + first_line;
    if (!shape.transposes() && 2 * length * ir::bytes_of(shape.scalar) == bank_row_bytes && shape.is_copied) {
      // Two lines are stored at once, and those that are four apart share no bank.
      const auto [eight, pair, odd] = digits_of(builder, line, std::array<int64_t, 3>{lines / 8, 4, 2});
      line = eight * 8 + odd * 4 + pair;
    }
    for (int64_t first = 0; first < length; first += along * shape.run) {
      const Index within = own_vector * shape.run + first;
      Place& place = places_.emplace_back(shape.reads_deep ? Place{line, within} : Place{within, line});
      // Rows past the last repeat it, and their sums are dropped.
      const int64_t unit = shape.reads_deep ? 1 : shape.run;
      place.source_row = first_row + place.row;
      if (factor.rows % shape.rows != 0)
        place.source_row = builder.min(builder.divide(place.source_row, unit), factor.rows / unit - 1) * unit;
      factor.find(group, place.source_row, place.depth);  // so that the row's digits are found before the loop
    }
  }
}

Tile::Filling Tile::filling(const Index& copy, const Index& first_depth) const {
  const Type type{ir::arithmetic_of(shape_.scalar), static_cast<int>(shape_.run)};
  std::vector<Value> vectors(shape_.is_copied ? 0 : places_.size());
  std::vector operands(vectors.size(), std::vector<Value>(factor_.prologue.operands));
  for (size_t i = 0; i < vectors.size(); ++i) {
    vectors[i] = builder_.constant(type, 0);
    for (Value& operand : operands[i]) operand = builder_.constant(type, 0);
  }
  const auto element_at = [=, this](const Place& place) {
    Factor::Element element = factor_.find(group_, place.source_row, first_depth + place.depth);
    if (factor_.depth % shape_.depth != 0)
      element.conditions.push_back({first_depth + place.depth, {.max = factor_.depth - 1}});
    return element;
  };
  const auto start = [=, this] {
    for (size_t i = 0; i < places_.size(); ++i) {
      const Place& place = places_[i];
      const Factor::Element element = element_at(place);
      if (shape_.is_copied) {
        builder_.copy(at(copy, place.row, place.depth), element.address, shape_.run, element.conditions);
      } else {
        builder_.guard(element.conditions, [&] {
          builder_.assign(vectors[i], builder_.load(type, element.address));
          for (size_t j = 0; j < operands[i].size(); ++j)
            builder_.assign(operands[i][j], element.load_operand(type, j));
        });
      }
    }
  };
  const auto finish = [=, this] {
    for (size_t i = 0; i < vectors.size(); ++i) {
      if (factor_.prologue.apply) {
        std::vector<Value> values = operands[i];
        values.insert(values.begin(), vectors[i]);
        builder_.guard(element_at(places_[i]).conditions,
                       [&] { builder_.assign(vectors[i], factor_.prologue.apply(values)); });
      }
      const Address first = at(copy, places_[i].row, places_[i].depth);
      if (!shape_.transposes()) builder_.store(vectors[i], first);
      for (int lane = 0; shape_.transposes() && lane < type.lanes; ++lane)
        builder_.store(builder_.shuffle(vectors[i], vectors[i], {lane}), first + lane * shape_.depth_step);
    }
  };
  return {start, finish};
}

}  // namespace cj::gpu
