#include "templates/conv/gradient/lanewise.h"

namespace cj::conv::gradient {

Lanewise::Lanewise(const Convolution& conv, const Target& target, const Choice& choice)
    : ProductLeaf("lanewise", conv, target,
                  {std::min(choice.groups, conv.groups), conv.filters(), conv.channels(), choice.box, choice.parts}),
      choice_(choice),
      along_(choice.planar ? dim::width : dim::channel),
      shared_(choice.planar ? dim::height : dim::width),
      groups_(std::min(choice.groups, conv.groups)),
      type_(vector_for(target, conv.scalar, outputs_[along_])) {
  const bool stages_y = !conv.y.is_contiguous(along_) || (choice.planar && conv.y.block > 1);
  x_ = {conv.x, conv.window, {conv.scalar, 1}, along_, inputs_, choice.x_staged != 0};
  y_ = {conv.y, pointwise_window(conv.y.extents), {conv.scalar, 1}, along_, outputs_, stages_y};
}

std::function<void(const Leaf::Block&)> Lanewise::open_finish(const Context& context) const {
  return [&](const Block& block) {
    const Tensor sums = Tensor{&context.builder, block.sums, sums_layout()}.placed_at(block.weights.origin);
    if (!choice_.planar) return context.result.finish(target_, conv_.scalar, sums, block.weights);
    for_each_point(context.builder, {}, block.weights, [&](const Point& weight) {
      context.result.finish(sum_of_lanes(context.builder.load(type_, sums.at(weight))), {weight, dim::width, 1});
    });
  };
}

void Lanewise::sweep(const Pass& pass) const {
  Builder& builder = *pass.x.builder;
  const Box all(conv_.w.extents);
  tiles(builder, pass.visit.groups, choice_.planar ? 1 : type_.lanes, [&](const Span& groups) {
    for_each_point(builder, {}, Box({}, all[dim::channel], all[dim::depth], {}, {}), [&](const Point& outer) {
      const Span all_filters{groups.begin * conv_.filters(), groups.size * conv_.filters()};
      even_tiles(builder, all_filters, choice_.planar ? choice_.filters : type_.lanes, [&](const Span& filters) {
        even_tiles(builder, all[dim::height], choice_.down, [&](const Span& kh) {
          even_tiles(builder, all[dim::width], choice_.across, [&](const Span& kw) {
            compute_tile(pass,
                         {Box(filters, {outer[dim::channel]}, {outer[dim::depth]}, kh, kw),
                          groups.begin * conv_.channels() + outer[dim::channel], choice_.planar ? filters.size : 1});
          });
        });
      });
    });
  });
}

void Lanewise::compute_tile(const Pass& pass, const Tile& tile) const {
  Builder& builder = *pass.x.builder;
  const Box& box = pass.visit.pixels;
  const Box& weights = tile.weights;
  const int64_t across = weights.extents[dim::width], taps = weights.extents[dim::height] * across;
  const RegisterTile sums(builder, type_, copies(choice_), tile.filters * taps);
  const auto [first_plane, end] =
      outputs_inside(builder, conv_.window[dim::depth], box[dim::depth], weights.origin[dim::depth]);
  builder.loop(first_plane, end, [&](const Index& plane) {
    even_tiles(builder, box[dim::height], choice_.planar ? choice_.patch : 1, [&](const Span& rows) {
      const auto add = [&](const Span& columns) {
        add_patch(pass, tile, Box(box[dim::batch], weights[dim::batch], {plane}, rows, columns), sums);
      };
      choice_.planar ? tiles(builder, box[dim::width], type_.lanes, add)
                     : even_tiles(builder, box[dim::width], choice_.patch, add, true);
    });
  });

  std::vector<Sum> terms;
  for (int64_t i = 0; i < tile.filters * taps; ++i) {
    Value sum = sums.sum(0, i);
    for (int64_t copy = 1; copy < copies(choice_); ++copy) sum = sum + sums.sum(copy, i);
    const Point tap = moved(moved(weights.origin, dim::height, i % taps / across), dim::width, i % across);
    terms.push_back({sum, {moved(tap, dim::batch, i / taps)}});
  }
  keep_sums(pass.sums, terms, pass.visit.earlier);
}

/// Fetches a patch's share of the box below, in the order of memory. Hardware cannot foresee the patches' own order.
void Lanewise::prefetch_below(const Pass& pass, const Box& patch) const {
  const Box& box = pass.visit.pixels;
  const int64_t rows = box.extents[dim::height], columns = box.extents[dim::width];
  const Index pixels = (patch.origin[dim::height] - box.origin[dim::height]) * columns + patch.origin[dim::width] -
                       box.origin[dim::width];
  const Index done = patch.origin[dim::channel] * (rows * columns) + pixels * patch.extents[dim::channel];
  const auto fetch = [&](const Address& first, int64_t stride) {
    const int64_t share = patch.extents[dim::width] * patch.extents[dim::channel] * stride;
    for (int64_t i = 0; i < share; i += line_elements(conv_.scalar))
      pass.x.builder->prefetch(first + done * stride + i, 2);
  };
  Point below = moved(box.with(dim::channel, {}).origin, dim::height, rows);
  fetch(pass.y.at(below), 1);
  const Axis& down = conv_.window[dim::height];
  for (int d = first_axis; d < rank; ++d) below[d] = conv_.window[d].position(below[d], 0);
  for (int64_t run = 0; run < down.stride; ++run) {
    fetch(pass.x.at(moved(below, dim::height, down.reach(1) - down.stride + run * rows)),
          conv_.window[dim::width].stride);
  }
}

/// Lanes past the last column are zero, or they would count.
Value Lanewise::load(const Tensor& tensor, const Point& point, int64_t count) const {
  const bool is_plain = choice_.planar && tensor.layout.is_contiguous(along_);
  return is_plain ? tensor.builder->load(type_, tensor.at(point), count) : tensor.load(type_, {point, along_, count});
}

/// Loads each vector of x once, for all the outputs and taps along the shared axis that read it.
void Lanewise::add_patch(const Pass& pass, const Tile& tile, const Box& patch, const RegisterTile& sums) const {
  Builder& builder = *pass.x.builder;
  const Box& weights = tile.weights;
  const int other = dim::height + dim::width - shared_;
  const int64_t count = patch.extents[along_], outputs = patch.extents[shared_];
  if (streams()) prefetch_below(pass, patch);
  // Each tile prefetches the next one's planes of y, whose rows are read side by side. With one tap there is no
  // arithmetic to do meanwhile.
  const bool fetches_planes = is_far(conv_, target_) && choice_.planar && !y_.is_staged() && conv_.taps() > 1;
  std::vector<Value> y(tile.filters * outputs);
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const Point pixel = moved(moved(patch.origin, dim::channel, i / outputs), shared_, i % outputs);
    y[i] = load(pass.y, pixel, count);
    if (fetches_planes) builder.prefetch(pass.y.at(moved(pixel, dim::channel, tile.filters)), 1);
  }
  const auto if_inside = [&](int d, const Point& point, const Builder::Body& body) {
    builder.guard(point[d], choice_.x_staged ? ir::Range{} : conv_.window[d].inside(), body);
  };
  for (int64_t fixed = 0; fixed < weights.extents[other]; ++fixed) {
    const Point tap = moved(weights.origin, other, fixed);
    Point start{patch.origin[dim::batch], tile.channel};
    for (int d = first_axis; d < rank; ++d) start[d] = conv_.window[d].position(patch.origin[d], tap[d]);
    start[dim::width] = x_.column(builder, patch.origin[dim::width], tap[dim::width]);
    if_inside(other, start, [&] {
      for (const SharedInput& input : shared_inputs(conv_.window[shared_], outputs, weights.extents[shared_])) {
        const Point point = moved(start, shared_, input.offset);
        if_inside(shared_, point, [&] {
          const Value x = load(pass.x, point, count);
          for (const auto& [output, moving] : input.uses) {
            const int64_t kh = choice_.planar ? moving : fixed, kw = choice_.planar ? fixed : moving;
            for (int64_t f = 0; f < tile.filters; ++f) {
              builder.accumulate(sums.sum(output % copies(choice_),
                                          (f * weights.extents[dim::height] + kh) * weights.extents[dim::width] + kw),
                                 y[f * outputs + output], x);
            }
          }
        });
      }
    });
  }
}

constinit const Variant lanewise = Variant::of<Lanewise>("lanewise");

}  // namespace cj::conv::gradient
