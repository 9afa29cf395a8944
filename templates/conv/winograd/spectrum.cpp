#include "templates/conv/winograd/spectrum.h"

#include "templates/blocks/copy.h"
#include "templates/conv/boxes.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

int64_t odd_lines(const Patches& patches, int64_t elements) {
  const int64_t line = cache_line_bytes / patches.conv->element_bytes();
  return (ceil_divide(elements, line) | 1) * line;
}

int64_t pitch(const Patches& patches, int64_t columns) {
  const int bytes = patches.conv->element_bytes();
  return columns * bytes > 256 ? odd_lines(patches, columns) : round_up(columns, cache_line_bytes / bytes);
}

Extents one_vector(const Target& target, ir::Scalar scalar, Extents box) {
  box[dim::channel] = vector_for(target, scalar, box[dim::channel]).lanes;
  return box;
}

}  // namespace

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

double Patches::cycles(LinearMap Algorithm::* map) const {
  const auto pass = [](const LinearMap& one) {
    return 0.53 * issue_cycles(real(one.operations()), one.inputs, real(std::ssize(one.outputs))) + 1.4;
  };
  const LinearMap &first = vertical().*map, &second = horizontal().*map;
  return second.inputs * pass(first) + real(std::ssize(first.outputs)) * pass(second);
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

int64_t Spectrum::elements(const Patches& patches, int64_t rows, int64_t columns) {
  return patches.points() * odd_lines(patches, rows * pitch(patches, columns));
}

Spectrum::Spectrum(Address memory, const Patches& patches, int64_t rows, int64_t columns)
    : memory_(std::move(memory)), pitch_(pitch(patches, columns)), slab_(odd_lines(patches, rows * pitch_)) {}

const char* InputTransform::objection(const Convolution& source, const Target& target, const Extents& largest_box) {
  return is_staged(source.x) ? Stager::objection(source, one_vector(target, source.scalar, largest_box)) : nullptr;
}

double InputTransform::cycles(const Convolution& source, const Target& target, const Patches& patches,
                              LinearMap Algorithm::* map, const Extents& box, double all_bytes, double footprint) {
  const Extents vector = one_vector(target, source.scalar, box);
  const double vectors = real(ceil_divide(box[dim::channel], vector[dim::channel]));
  const bool staged = is_staged(source.x);
  const double reading = 0.23 *
                         fetch_box_cycles(source, target, source.x, source.reach(staged ? vector : box), all_bytes) *
                         (staged ? vectors : 1);
  const double transforming = real(patches.count(box)) * vectors * patches.cycles(map);
  const double bytes = real(patches.points() * patches.count(box)) * real(box[dim::channel]) * source.element_bytes();
  const double storing = 2.1 * fetch_cycles(target, bytes, footprint);
  if (!staged) return overlapped(transforming, storing + reading);
  return overlapped(vectors * Stager::cycles(source, target, dim::channel, vector), reading) +
         overlapped(transforming, storing);
}

InputTransform::InputTransform(const Site& site, const Patches& patches, LinearMap Algorithm::* map,
                               const Extents& largest_box)
    : spectrum(site.builder, "inputs", patches, patches.count(largest_box), largest_box[dim::channel]),
      site_(site),
      patches_(patches),
      map_(map),
      type_(vector_for(site.target, site.conv.scalar, largest_box[dim::channel])),
      half_way_(patches.half_way(site.builder, site.target)) {
  if (is_staged(site.conv.x))
    stager_.emplace(site, dim::channel, one_vector(site.target, site.conv.scalar, largest_box));
}

void InputTransform::operator()(Box box, const std::function<void(const Tensor&, const Box&)>& then) const {
  Builder& builder = site_.builder;
  const Axis &down = site_.conv.window[dim::height], &across = site_.conv.window[dim::width];

  box.extents = patches_.whole(box.extents);
  tiles(builder, box[dim::channel], stager_ ? type_.lanes : box.extents[dim::channel], [&](const Span& channels) {
    const Box part = box.with(dim::channel, channels);
    const Tensor x = stager_ ? stager_->stage(part) : site_.x;
    const Transform transform(builder, site_.target, type_, patches_.vertical().*map_, patches_.horizontal().*map_,
                              half_way_);
    patches_.for_each(builder, part, type_, [&](const Lanes& patch, const Index& number) {
      const auto source = [&](int row, const Index& column) {
        Lanes lanes = patch;
        lanes.first[dim::height] = down.position(patch.first[dim::height], 0) + row;
        lanes.first[dim::width] = across.position(patch.first[dim::width], 0) + column;
        if (stager_) return x.load(type_, lanes);
        const Value value = builder.constant(type_, 0);
        builder.guard(lanes.first[dim::width], across.inside(), [&] {
          builder.guard(lanes.first[dim::height], down.inside(), [&] { builder.assign(value, x.load(type_, lanes)); });
        });
        return value;
      };
      transform(source, [&](const Index& row, int column, Value value) {
        builder.store(value, spectrum.at(row * patches_.horizontal().points() + column, number,
                                         patch.first[dim::channel] - box.origin[dim::channel]));
      });
    });
    if (then) then(x, part);
  });
}

}  // namespace cj::conv
