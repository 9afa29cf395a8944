#include "templates/conv/winograd/spectrum.h"

namespace cj::conv {

const char* Patches::objection(const Convolution& conv) {
  if (conv.math == Math::strict) return "math=strict admits only plain products";
  if (!conv.window[dim::depth].is_pointwise()) return "the window slides along three axes";
  for (const int d : {dim::height, dim::width}) {
    const Axis& axis = conv.window[d];
    if (axis.dilation > 1 || axis.stride > std::min<int64_t>(axis.kernel, 2)) return "the window skips inputs";
    // Errors are relative to the largest terms of a patch, so outputs with few terms would drown.
    if (axis.widest_pad() >= axis.kernel || axis.input < axis.kernel)
      return "too much of the window lies in the padding";
  }
  return conv.taps() == 1 ? "there is only one tap" : nullptr;
}

std::vector<Patches> Patches::sizes(const Convolution& conv) {
  if (objection(conv) || conv.channels() < 8 || conv.filters() < 8) return {};
  const auto size = [&](int d, int64_t wanted) {
    const Axis& axis = conv.window[d];
    const int64_t most = max_points_per_phase + 1 - ceil_divide(axis.kernel, axis.stride);
    // A causal layer is often written with that padding at both ends, and its last outputs dropped.
    const bool may_be_causal = !conv.is_flipped && axis.pad == axis.kernel - 1;
    return axis.kernel == 1 || axis.is_causal || may_be_causal || most < 2
               ? 1
               : balanced_size(axis.output, std::min(wanted, most));
  };
  std::vector<Patches> all;
  for (const auto& [down, across] : {std::pair{1, 4}, {2, 2}, {2, 4}, {3, 3}, {4, 4}, {4, 6}, {5, 5}, {6, 6}}) {
    const Patches patch{&conv, size(dim::height, down), size(dim::width, across)};
    const auto is_same = [&](const Patches& other) { return other.down == patch.down && other.across == patch.across; };
    if (patch.down * patch.across > 1 && std::ranges::none_of(all, is_same)) all.push_back(patch);
  }
  return all;
}

const char* Patches::objection() const {
  if (const char* reason = objection(*conv)) return reason;
  if ((down > 1 && conv->window[dim::height].is_causal) || (across > 1 && conv->window[dim::width].is_causal))
    return "a patch along a causal axis would read later inputs";
  const auto fits = [](const Axis& axis, int64_t outputs) {
    return points_per_phase(outputs, axis.kernel, axis.stride) <= max_points_per_phase;
  };
  return fits(conv->window[dim::height], down) && fits(conv->window[dim::width], across)
             ? nullptr
             : "the patch needs too many points";
}

void Patches::count_transform(const Tally& tally, LinearMap Algorithm::* map) const {
  const LinearMap &first = vertical().*map, &second = horizontal().*map;
  for (const auto& [one, passes] :
       {std::pair{&first, real(second.inputs)}, {&second, real(std::ssize(first.outputs))}}) {
    tally.times(passes)
        .times(Price::transform)
        .issue(real(one->operations()), one->inputs, real(std::ssize(one->outputs)));
    tally.add(Price::transform_pass, passes);
  }
}

Extents Patches::whole(Extents box) const {
  box[dim::height] = round_up(box[dim::height], down);
  box[dim::width] = round_up(box[dim::width], across);
  return box;
}

Index Patches::number_of(Builder& builder, const Box& box, const Point& output) const {
  Index number;
  for (const auto& [d, size] : {std::pair{dim::depth, int64_t{1}}, {dim::height, down}, {dim::width, across}})
    number = number * ceil_divide(box.extents[d], size) + builder.divide(output[d] - box.origin[d], size);
  return number;
}

void Patches::for_each(Builder& builder, const Box& box, Type type,
                       const std::function<void(const Lanes&, const Index&)>& body) const {
  const int64_t rows = ceil_divide(box.extents[dim::height], down),
                columns = ceil_divide(box.extents[dim::width], across);
  builder.loop(box.extents[dim::depth], [&](const Index& plane) {
    builder.loop(rows, [&](const Index& row) {
      builder.loop(columns, [&](const Index& column) {
        tiles(builder, box[dim::channel], type.lanes, [&](const Span& channels) {
          const Point first{box.origin[dim::batch], channels.begin, box.origin[dim::depth] + plane,
                            box.origin[dim::height] + row * down, box.origin[dim::width] + column * across};
          body({first, dim::channel, channels.size}, (plane * rows + row) * columns + column);
        });
      });
    });
  });
}

Address Patches::half_way(Builder& builder, const Target& target) const {
  const int64_t columns = std::max<int64_t>(horizontal().points(), horizontal().input.inputs);
  return builder.task_scratch("half_way", conv->scalar,
                              vertical().points() * columns * target.vector_bytes / conv->element_bytes());
}

Spectrum::Spectrum(Builder& builder, const std::string& name, const Patches& patches, int64_t rows, int64_t columns) {
  const ir::Scalar scalar = patches.conv->scalar;
  pitch_ = columns > 4 * line_elements(scalar) ? odd_lines(scalar, columns) : round_up(columns, line_elements(scalar));
  slab_ = odd_lines(scalar, rows * pitch_);
  memory_ = builder.task_scratch(name, scalar, patches.points() * slab_);
}

Source InputTransform::source_for(const Target& target, ir::Scalar scalar, const Layout& tensor, const Window& window,
                                  Extents largest_box) {
  const Type type = vector_for(target, scalar, largest_box[dim::channel]);
  const bool is_staged = tensor.block > 1 || !tensor.is_contiguous(dim::channel);
  if (is_staged) largest_box[dim::channel] = type.lanes;
  return {tensor, window, type, dim::channel, largest_box, is_staged};
}

void InputTransform::count(const Tally& tally, const Source& source, const Patches& patches, LinearMap Algorithm::* map,
                           const Extents& box, double all_bytes, double footprint) {
  const double vectors =
      real(ceil_divide(box[dim::channel], vector_for(tally.target(), patches.conv->scalar, box[dim::channel]).lanes));
  const Tally staging = tally.step("source").times(vectors), transforming = tally.step("transform");
  if (source.is_staged()) source.count_staging(staging);
  source.count_reading((source.is_staged() ? staging : transforming).meanwhile().times(Price::transform_read),
                       all_bytes);
  patches.count_transform(transforming.times(real(patches.count(box)) * vectors), map);
  const double elements = real(patches.points() * patches.count(box)) * real(box[dim::channel]);
  transforming.meanwhile().times(Price::transform_write).fetch(elements * patches.conv->element_bytes(), footprint);
}

InputTransform::InputTransform(const Context& context, const Source& source, Source::Read read, const Patches& patches,
                               LinearMap Algorithm::* map, const Extents& largest_box)
    : source(source),
      spectrum(context.builder, "inputs", patches, patches.count(largest_box), largest_box[dim::channel]),
      context_(context),
      read_(std::move(read)),
      patches_(patches),
      map_(map),
      type_(vector_for(context.target, context.conv.scalar, largest_box[dim::channel])),
      half_way_(patches.half_way(context.builder, context.target)) {}

void InputTransform::operator()(Box box, const std::function<void(const Tensor&, const Box&)>& then) const {
  Builder& builder = context_.builder;
  const Axis &down = source.window()[dim::height], &across = source.window()[dim::width];

  box.extents = patches_.whole(box.extents);
  tiles(builder, box[dim::channel], source.is_staged() ? type_.lanes : box.extents[dim::channel],
        [&](const Span& channels) {
          const Box part = box.with(dim::channel, channels);
          const Tensor x = read_(part);
          const Transform transform(builder, context_.target, type_, patches_.vertical().*map_,
                                    patches_.horizontal().*map_, half_way_);
          patches_.for_each(builder, part, type_, [&](const Lanes& patch, const Index& number) {
            const auto load = [&](int row, const Index& column) {
              Lanes lanes = patch;
              lanes.first[dim::height] = down.position(patch.first[dim::height], 0) + row;
              lanes.first[dim::width] = across.position(patch.first[dim::width], 0) + column;
              if (source.is_staged()) return x.load(type_, lanes);
              const Value value = builder.constant(type_, 0);
              builder.guard(lanes.first[dim::width], across.inside(), [&] {
                builder.guard(lanes.first[dim::height], down.inside(),
                              [&] { builder.assign(value, x.load(type_, lanes)); });
              });
              return value;
            };
            transform(load, [&](const Index& row, int column, Value value) {
              builder.store(value, spectrum.at(row * patches_.horizontal().points() + column, number,
                                               patch.first[dim::channel] - box.origin[dim::channel]));
            });
          });
          if (then) then(x, part);
        });
}

}  // namespace cj::conv
