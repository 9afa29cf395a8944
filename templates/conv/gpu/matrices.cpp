#include "templates/conv/gpu/matrices.h"

#include <numeric>

#include "templates/conv/gpu/maps.h"
#include "templates/gpu/cost.h"

namespace cj::conv {

using gpu::Factor;

Factor Matrices::lying(int64_t rows, int64_t depth, const Layout& layout, std::pair<int, int64_t> across,
                       std::pair<int, int64_t> deep) const {
  const auto distance = [&](int d, int64_t extent) {
    return extent == 1 || layout.extents[d] == 1 ? INFINITY : real(layout.step(d));
  };
  const double along_rows = distance(across.first, rows), along_depth = distance(deep.first, depth);
  const auto [d, unit] = along_depth <= along_rows ? deep : across;
  const double bytes = conv_.stored_bytes();
  return {.scalar = conv_.stored,
          .rows = rows,
          .depth = depth,
          .is_deep = along_depth <= along_rows,
          .run = gpu::run_along(layout, d, std::gcd<int64_t>(unit, 16 / conv_.stored_bytes())),
          .spread = gpu::sector_bytes(bytes, std::min(along_rows, along_depth) * bytes) / bytes};
}

Point Matrices::feature_of(const Index& number) const {
  const Extents& w = conv_.w.extents;
  const auto [chunk, depth, row, column, channel] = gpu::digits_of(
      context_->builder, number, Extents{ceil_divide(conv_.channels(), chunk_), w[2], w[3], w[4], chunk_});
  return {0, chunk * chunk_ + channel, depth, row, column};
}

Point Matrices::in_y(const Index& group, const Index& pixel, const Index& filter) const {
  Extents radices = conv_.y.extents;
  radices[dim::channel] = 1;
  return moved(gpu::digits_of(context_->builder, pixel, radices), dim::channel, group * conv_.filters() + filter);
}

Point Matrices::in_w(const Index& group, const Index& filter, const Index& feature) const {
  Point point = moved(feature_of(feature), dim::batch, group * conv_.filters() + filter);
  for (int d = first_axis; d < rank; ++d) point[d] = conv_.tap(d, point[d]);
  return point;
}

std::vector<ir::Condition> Matrices::is_in_w(const Point& point) const {
  if (weighted_ == round_up(conv_.channels(), chunk_)) return {};
  return {{point[dim::channel], {.max = weighted_ - 1}}};
}

Factor Matrices::patches() const {
  Layout x = conv_.x;
  x.extents[dim::channel] = conv_.channels();
  Factor factor = lying(conv_.pixels(), features(), x,
                        {dim::width, conv_.window[dim::width].is_pointwise() ? conv_.y.extents[dim::width] : 1},
                        {dim::channel, chunk_});
  factor.finding = conv_.taps() == 1 ? 2 : chunk_ % 8 == 0 ? 4 : 16;
  if (conv_.prologue) {
    factor.prologue = {std::bind_front(&Prologue::apply, &conv_.prologue), std::ssize(conv_.prologue.operands),
                       conv_.prologue.instructions(factor.run)};
  } else if (wants_maps_ && factor.is_deep) {
    const PixelMap map(x, conv_.window, factor.scalar);
    factor.is_mapped = map.exists();
    factor.locate = [this, map](const Index& pixel, const Index& feature) {
      return map.lines(context_->x, pixel, feature_of(feature));
    };
  }
  if (!context_) return factor;
  const int along = factor.is_deep ? dim::channel : dim::width;
  factor.find = [this, along](const Index& group, const Index& pixel, const Index& feature) {
    Point point = in_y(0, pixel, 0);
    const Point tap = feature_of(feature);
    point[dim::channel] = group * conv_.channels() + tap[dim::channel];
    std::vector<ir::Condition> is_inside;
    for (int d = first_axis; d < rank; ++d) {
      point[d] = conv_.window[d].position(point[d], tap[d]);
      if (conv_.window[d].is_padded()) is_inside.push_back({point[d], conv_.window[d].inside()});
    }
    return Factor::Element{context_->x.at(point), is_inside, [=, this](Type type, size_t operand) {
                             return context_->prologue_operands[operand].load(type, {point, along, type.lanes});
                           }};
  };
  return factor;
}

Factor Matrices::filters() const {
  Layout w = conv_.w;
  w.extents[dim::channel] = weighted_;
  Factor factor = lying(conv_.filters(), features(), w, {dim::batch, conv_.filters()}, {dim::channel, chunk_});
  if (chunk_ == 1 && conv_.w.step(dim::width) == 1) factor = {factor.scalar, factor.rows, factor.depth};
  if (conv_.is_integer()) factor.scalar = ir::Scalar::s8;
  factor.finding = conv_.taps() == 1 ? 1 : 8;
  if (wants_maps_) {
    const FilterMap map(w, factor.is_deep, factor.scalar);
    factor.is_mapped = map.exists();
    factor.locate = [this, map, is_deep = factor.is_deep](const Index& line, const Index& element) {
      return map.lines(context_->w, is_deep ? in_w(0, line, element) : in_w(0, element, line));
    };
  }
  if (!context_) return factor;
  factor.find = [this](const Index& group, const Index& filter, const Index& feature) {
    const Point point = in_w(group, filter, feature);
    return Factor::Element{context_->filters_of(group).at(point), is_in_w(point)};
  };
  return factor;
}

Factor Matrices::outputs() const {
  Factor factor = lying(conv_.pixels(), conv_.filters(), conv_.y, {dim::width, conv_.y.extents[dim::width]},
                        {dim::channel, conv_.filters()});
  factor.finding = 4;
  if (wants_maps_ && factor.is_deep) {
    const PixelMap map(conv_.y, pointwise_window(conv_.y.extents), factor.scalar);
    factor.is_mapped = map.exists();
    factor.locate = [this, map](const Index& pixel, const Index& filter) {
      return map.lines(context_->y, pixel, {0, filter});
    };
  }
  if (!context_) return factor;
  factor.find = [this](const Index& group, const Index& pixel, const Index& filter) {
    return Factor::Element{context_->y.at(in_y(group, pixel, filter))};
  };
  return factor;
}

}  // namespace cj::conv
