#include "templates/blocks/copy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace cj {
namespace {

/// The dimensions along which vectors are read and written.
struct Route {
  int read, write;
  Type type;
};

Route route_for(const Target& target, ir::Scalar scalar, const Layout& source, const Extents& extents,
                const Layout& destination) {
  const int write = destination.fastest(extents);
  int read = source.fastest(extents);
  if (source.step(write) <= 2 || source.step(read) > max_picked_stride) read = write;
  return {read, write, vector_for(target, scalar, std::max(extents[read], extents[write]))};
}

/// Loops over the box's vectors along `write`, or its squares if `read` differs, in the layout's order.
void for_each_piece(Builder& builder, const Layout& layout, const Box& box, const Route& route,
                    const std::function<void(const Box&)>& body) {
  const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
    if (d != route.read && d != route.write) return tiles(builder, whole, 1, proceed);
    if (route.read != route.write) return tiles(builder, whole, route.type.lanes, proceed);
    constexpr int64_t unroll = 4;
    tiles(builder, whole, unroll * route.type.lanes, [&](const Span& run) {
      for (int64_t first = 0; first < run.size; first += route.type.lanes) {
        proceed({run.begin + first, std::min<int64_t>(route.type.lanes, run.size - first)});
      }
    });
  };
  for_each_part(layout, box, cut, body);
}

/// Transposes squares of `size` by `size` units of `unit` lanes, whose rows are `unit` vectors apart.
/// Each round sends the even units of two rows to one row and the odd units to another.
void transpose_units(std::vector<Value>& rows, int size, int unit) {
  const int lanes = static_cast<int>(rows.size());
  const int square = size * unit;
  std::array<std::vector<int>, 2> picks;
  for (int parity = 0; parity < 2; ++parity) {
    for (int lane = 0; lane < lanes; ++lane) {
      const int source = 2 * (lane % square / unit) + parity;
      picks[parity].push_back(source / size * lanes + lane / square * square + source % size * unit + lane % unit);
    }
  }
  for (int round = 1; round < size; round *= 2) {
    const std::vector<Value> old = rows;
    for (int row = 0; row < lanes; ++row) {
      const int place = row % square / unit;
      if (place % 2 != 0) continue;
      const int even = row - place / 2 * unit;
      rows[even] = old[row].builder->shuffle(old[row], old[row + unit], picks[0]);
      rows[even + square / 2] = old[row].builder->shuffle(old[row], old[row + unit], picks[1]);
    }
  }
}

void transpose(const Target& target, std::vector<Value>& rows) {
  const Type type = rows[0].type;
  const int piece = std::min(type.lanes, target.shuffle_bytes / ir::bytes_of(type.scalar));
  transpose_units(rows, piece, 1);
  transpose_units(rows, type.lanes / piece, piece);
}

}  // namespace

Type vector_for(const Target& target, ir::Scalar scalar, int64_t elements) {
  scalar = ir::arithmetic_of(scalar);
  const int64_t lanes = std::min<int64_t>(elements, target.vector_bytes / ir::bytes_of(scalar));
  return {scalar, static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(lanes)))};
}

Extents joined_rows(Extents extents, const std::vector<const Layout*>& layouts) {
  for (const int d : {dim::height, dim::depth}) {
    const auto goes_on = [&](const Layout* layout) {
      return layout->strides[d] == extents[dim::width] * layout->strides[dim::width];
    };
    if (std::ranges::all_of(layouts, goes_on)) extents[dim::width] *= std::exchange(extents[d], 1);
  }
  return extents;
}

Layout spread_planes(ir::Scalar scalar, const Extents& extents) {
  constexpr int64_t least_lines = 16;  // smaller planes reach enough of a cache's sets
  Layout layout = dense_layout(extents, channels_first);
  int64_t& plane = layout.strides[dim::channel];
  if (plane < least_lines * line_elements(scalar)) return layout;
  plane = odd_lines(scalar, plane);
  if (extents[dim::batch] > 1) layout.strides[dim::batch] = checked_multiply(plane, extents[dim::channel]);
  return layout;
}

Layout buffer_layout(Type type, int along, Extents box) {
  box[along] = round_up(box[along], type.lanes);
  return along == dim::width ? spread_planes(type.scalar, box) : dense_layout(box, {1 - along, 2, 3, 4, along});
}

Tensor task_buffer(Builder& builder, const std::string& name, ir::Scalar scalar, const Layout& layout) {
  return {&builder, builder.task_scratch(name, scalar, layout.span()), layout};
}

void read_box(const Target& target, ir::Scalar scalar, const Tensor& source, const Box& box, const Layout& destination,
              const std::function<void(Value, const Lanes&)>& take) {
  const Route route = route_for(target, scalar, source.layout, box.extents, destination);
  // The larger tensor is the less likely to be in cache, so it is the one to walk in order.
  const Layout& leader = source.layout.span() > destination.span() ? source.layout : destination;
  for_each_piece(*source.builder, leader, box, route, [&](const Box& piece) {
    const Lanes written{piece.origin, route.write, piece.extents[route.write]};
    if (route.read == route.write) return take(source.load(route.type, written), written);

    std::vector<Value> rows(route.type.lanes, source.builder->constant(route.type, 0));
    for (int64_t i = 0; i < written.count; ++i) {
      rows[i] = source.load(route.type, {moved(piece.origin, route.write, i), route.read, piece.extents[route.read]});
    }
    transpose(target, rows);
    for (int64_t i = 0; i < piece.extents[route.read]; ++i) {
      take(rows[i], {moved(piece.origin, route.read, i), route.write, written.count});
    }
  });
}

void copy_box(const Target& target, ir::Scalar scalar, const Tensor& source, Box box, const Tensor& destination,
              double accumulate) {
  box.extents = joined_rows(box.extents, {&source.layout, &destination.layout});
  read_box(target, scalar, source, box, destination.layout,
           [&](Value value, const Lanes& lanes) { destination.update(value, lanes, accumulate); });
}

void for_each_vector(Builder& builder, const Target& target, ir::Scalar scalar, const Layout& layout, const Box& box,
                     const std::function<void(Type, const Lanes&)>& body) {
  const Route route = route_for(target, scalar, layout, box.extents, layout);
  for_each_piece(builder, layout, box, route,
                 [&](const Box& piece) { body(route.type, {piece.origin, route.write, piece.extents[route.write]}); });
}

void clear_box(const Target& target, ir::Scalar scalar, const Tensor& tensor, const Box& box) {
  if (std::ranges::count(box.extents, 0) > 0) return;
  const Value zero =
      tensor.builder->constant(vector_for(target, scalar, box.extents[tensor.layout.fastest(box.extents)]), 0);
  for_each_vector(*tensor.builder, target, scalar, tensor.layout, box,
                  [&](Type, const Lanes& lanes) { tensor.store(zero, lanes); });
}

void count_copy(const Tally& tally, ir::Scalar scalar, const Layout& source, Extents extents,
                const Layout& destination) {
  extents = joined_rows(extents, {&source, &destination});
  const auto [read, write, type] = route_for(tally.target(), scalar, source, extents, destination);
  double pieces = 1;
  for (int d = 0; d < rank; ++d)
    pieces *= real(d == read || d == write ? ceil_divide(extents[d], type.lanes) : extents[d]);
  const double lanes_read = real(std::min<int64_t>(extents[read], type.lanes)),
               lanes_written = real(std::min<int64_t>(extents[write], type.lanes));
  const Tally loads = tally.times(read == write ? pieces : pieces * lanes_written),
              stores = tally.times(read == write ? pieces : pieces * lanes_read);
  const int64_t step = source.step(read), gap = destination.step(write);
  step <= 1                   ? loads.add(Price::copy_load)
  : step <= max_picked_stride ? loads.add(Price::picked_load, real(step))
                              : loads.add(Price::gathered_load, lanes_read);
  gap <= 1 ? stores.add(Price::copy_store)
           : stores.add(Price::scattered_store, destination.blends(write) ? real(gap) : lanes_written);
  if (read != write) tally.add(Price::shuffle, pieces * std::log2(type.lanes) * (type.lanes + lanes_read) / 2);
}

}  // namespace cj
