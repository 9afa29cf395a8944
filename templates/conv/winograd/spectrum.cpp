#include "templates/conv/winograd/spectrum.h"

namespace cj::conv {

Spectrum::Spectrum(Builder& builder, const std::string& name, const Patches& patches, int64_t rows, int64_t columns) {
  const ir::Scalar scalar = patches.conv().scalar;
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
      real(ceil_divide(box[dim::channel], vector_for(tally.target(), patches.conv().scalar, box[dim::channel]).lanes));
  const Tally staging = tally.step("source").times(vectors), transforming = tally.step("transform");
  if (source.is_staged()) source.count_staging(staging);
  source.count_reading((source.is_staged() ? staging : transforming).meanwhile().times(Price::transform_read),
                       all_bytes);
  patches.count_transform(transforming.times(real(patches.inputs(box)) * vectors), map);
  const double elements = real(patches.points() * patches.inputs(box)) * real(box[dim::channel]);
  transforming.meanwhile().times(Price::transform_write).fetch(elements * patches.conv().element_bytes(), footprint);
}

InputTransform::InputTransform(const Context& context, const Source& source, Source::Read read, const Patches& patches,
                               LinearMap Algorithm::* map, const Extents& largest_box)
    : source(source),
      spectrum(context.builder, "inputs", patches, patches.inputs(largest_box), largest_box[dim::channel]),
      context_(context),
      read_(std::move(read)),
      patches_(patches),
      map_(map),
      type_(vector_for(context.target, context.conv.scalar, largest_box[dim::channel])),
      half_way_(patches.half_way(context.builder, context.target)) {}

void InputTransform::operator()(const Box& box, const std::function<void(const Tensor&, const Box&)>& then) const {
  Builder& builder = context_.builder;
  const Axis &down = source.window()[dim::height], &across = source.window()[dim::width];
  tiles(builder, box[dim::channel], source.is_staged() ? type_.lanes : box.extents[dim::channel],
        [&](const Span& channels) {
          const Box part = box.with(dim::channel, channels);
          Box whole = part;
          whole.extents = patches_.whole(part.extents);
          const Tensor x = read_(whole);
          const Transform transform(builder, context_.target, type_, patches_.vertical().*map_,
                                    patches_.horizontal().*map_, half_way_);
          patches_.for_each_input(builder, part, source.window(), type_, [&](const Lanes& patch, const Index& number) {
            const auto load = [&](int row, const Index& column) {
              Lanes lanes = patch;
              lanes.first[dim::height].add(row, patches_[dim::height].dilation);
              lanes.first[dim::width].add(column, patches_[dim::width].dilation);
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
