#include "templates/blocks/source.h"

#include <algorithm>

#include "templates/blocks/narrow_copy.h"

namespace cj {

class Source::Stager {
 public:
  Stager(const Source& source, const Target& target, const Tensor& tensor)
      : source_(source),
        target_(target),
        builder_(*tensor.builder),
        scalar_(source.type_.scalar),
        tensor_(tensor),
        copy_{&builder_, {}, source.copy_layout()} {
    copy_.base = builder_.task_scratch("staged", source.element(),
                                       copy_.layout.span() + (source.narrow_ ? source.narrow_->slack : 0));
  }

  Tensor operator()(const Box& box) const {
    Box read = box;
    read.extents = source_.reach_of(box.extents);
    for (int d = first_axis; d < rank; ++d) read.origin[d] = source_.window_[d].position(box.origin[d], 0);
    if (source_.along_ == dim::width) read.origin[dim::width] = box.origin[dim::width];
    const Tensor copy = copy_.placed_at(read.origin);
    const int64_t columns = read.extents[dim::width], phases = source_.phases();
    if (!source_.has_window_) copy_box(target_, scalar_, tensor_, box, copy);
    for (int64_t phase = 0; source_.has_window_ && phase < std::min(phases, columns); ++phase) {
      read.extents[dim::width] = ceil_divide(columns - phase, phases);
      stage_phase(read, phase, {&builder_, copy.base + phase * source_.phase_length(), copy.layout});
    }
    return copy;
  }

 private:
  /// Gives each box that an edge cuts its own code, so that all copies have constant sizes.
  void stage_phase(const Box& box, int64_t phase, const Tensor& copy) const {
    const Axis& axis = source_.window_[dim::width];
    // Column j of the copy is column j * phases + shift of the tensor.
    const int64_t phases = source_.phases(), shift = source_.along_ == dim::width ? phase - axis.pad : 0;
    Tensor from = tensor_;
    from.base.offset.add(shift, from.layout.strides[dim::width]);
    from.layout.strides[dim::width] *= phases;
    const ir::Range inside{ceil_divide(-shift, phases), floor_divide(axis.input - 1 - shift, phases)};

    const Index& first = box.origin[dim::width];
    const int64_t columns = box.extents[dim::width];
    const ir::Range origins = builder_.range(first);
    const ir::Range uncut = ir::intersect(origins, {inside.min, inside.max - columns + 1});
    const int64_t step = std::max<int64_t>(first.granularity(), 1);
    if (!uncut.empty()) builder_.guard(first, uncut, [&] { stage_rows(from, box, {0, columns - 1}, copy); });
    for (int64_t origin = origins.min; origin <= origins.max; origin += step) {
      if (uncut.contains(origin)) {
        origin += (uncut.max - origin) / step * step;
        continue;
      }
      const ir::Range present = ir::intersect({0, columns - 1}, {inside.min - origin, inside.max - origin});
      builder_.guard(first, {origin, origin}, [&] { stage_rows(from, box, present, copy); });
    }
  }

  /// `columns` are those of the box that exist in the tensor.
  void stage_rows(const Tensor& from, const Box& box, ir::Range columns, const Tensor& copy) const {
    const std::optional<Narrow>& narrow = source_.narrow_;
    const auto clear = [&](const Box& part) {
      narrow ? fill_narrow(target_, scalar_, copy, part, narrow->zero) : clear_box(target_, scalar_, copy, part);
    };
    if (columns.empty()) return clear(box);
    const auto between = [&](const Box& part, int64_t begin, int64_t end) {
      return part.with(dim::width, {box.origin[dim::width] + begin, end - begin});
    };
    const std::function<void(const Box&, int)> descend = [&](const Box& part, int d) {
      if (d == dim::width) {
        clear(between(part, 0, columns.min));
        clear(between(part, columns.max + 1, box.extents[d]));
        const Box present = between(part, columns.min, columns.max + 1);
        return narrow ? copy_narrow(target_, scalar_, from, present, copy, narrow->shift)
                      : copy_box(target_, scalar_, from, present, copy);
      }
      const ir::Range starts = builder_.range(part.origin[d]), inside = source_.window_[d].inside();
      if (inside.contains({starts.min, starts.max + part.extents[d] - 1})) return descend(part, d + 1);
      tiles(builder_, part[d], 1, [&](const Span& row) {
        const Box slice = part.with(d, row);
        builder_.guard(row.begin, inside, [&] { descend(slice, d + 1); }, [&] { clear(slice); });
      });
    };
    // Planes are read a few at a time, so that the hardware can follow each as a stream.
    const bool is_planar = tensor_.layout.fastest(box.extents) != dim::channel;
    const int64_t together = is_planar ? target_.vector_bytes / ir::bytes_of(scalar_) : box.extents[dim::channel];
    tiles(builder_, box[dim::channel], together,
          [&](const Span& channels) { descend(box.with(dim::channel, channels), first_axis); });
  }

  Source source_;
  const Target& target_;
  Builder& builder_;
  ir::Scalar scalar_;
  Tensor tensor_, copy_;
};

Source::Source(const Layout& tensor, Type type, int along, const Extents& largest_box, bool is_staged)
    : tensor_(tensor),
      window_(pointwise_window(tensor.extents)),
      type_(type),
      along_(along),
      box_(largest_box),
      is_staged_(is_staged) {}

Source::Source(const Layout& tensor, const Window& window, Type type, int along, const Extents& largest_box,
               bool is_staged)
    : Source(tensor, type, along, largest_box, is_staged) {
  window_ = window;
  has_window_ = true;
}

Extents Source::reach_of(Extents box) const {
  if (along_ == dim::width) box[dim::width] = round_up(box[dim::width], type_.lanes);
  for (int d = first_axis; d < rank; ++d)
    box[d] = is_staged_ ? window_[d].reach(box[d]) : window_[d].inputs_read(box[d]);
  return box;
}

int64_t Source::phase_length() const {
  const int64_t columns = ceil_divide(reach()[dim::width], phases());
  return along_ == dim::width ? round_up(columns, line_elements(type_.scalar)) : columns;
}

Layout Source::copy_layout() const {
  if (!has_window_) return buffer_layout(type_, along_, box_);
  Extents extents = reach();
  extents[dim::width] = phases() * phase_length();
  if (along_ == dim::width) return spread_planes(type_.scalar, extents);
  if (extents[dim::channel] > line_elements(element()))
    extents[dim::channel] = odd_lines(element(), extents[dim::channel]);
  if (narrow_ && joins_planes(tensor_, extents[dim::channel], element())) extents[dim::channel] = word_bytes;
  return dense_layout(extents, channels_last);
}

const char* Source::objection() const {
  constexpr int64_t most_boxes_in_padding = 3, most_phases = 16;  // each has code of its own
  if (!is_staged_) return nullptr;
  const Axis& axis = window_[dim::width];
  const int64_t columns = box_[dim::width];
  if (phases() > most_phases) return "the stride is too long for staging";
  if (columns < axis.output && axis.widest_pad() > most_boxes_in_padding * columns * axis.stride)
    return "too many boxes lie in the padding";
  Extents given = reach();
  given[dim::width] = axis.reach(columns);
  return volume(given) * ir::bytes_of(type_.scalar) > 0x1p28 ? "a staged box is too large" : nullptr;
}

void Source::count_staging(const Tally& tally) const {
  if (!has_window_) return count_copy(tally, type_.scalar, tensor_, box_, copy_layout());
  Layout from = tensor_;
  from.strides[dim::width] *= phases();
  Extents part = reach();
  part[dim::width] = ceil_divide(std::min(part[dim::width], tensor_.extents[dim::width]), phases());
  const double rows = volume(part) / real(part[dim::width]) / (along_ == dim::width ? 1 : real(part[dim::channel]));
  const Tally each = tally.times(real(phases()));
  const Tally copying = each.times(Price::staged_copy);
  narrow_ ? count_narrow_copy(copying, narrow_->stored, from, part, narrow_->element, copy_layout())
          : count_copy(copying, type_.scalar, from, part, copy_layout());
  each.add(window_[dim::width].is_padded() ? Price::padded_row : Price::staged_row, rows);
}

Source::Read Source::open(const Target& target, const Tensor& tensor) const {
  return is_staged_ ? Read(Stager(*this, target, tensor)) : [tensor](const Box&) { return tensor; };
}

Index Source::column(Builder& builder, const Index& output, const Index& tap) const {
  const Axis& axis = window_[dim::width];
  if (!is_staged_ || along_ != dim::width) return axis.position(output, tap);
  const Index offset = tap * axis.dilation;
  return output + builder.divide(offset, phases()) + builder.modulo(offset, phases()) * phase_length();
}

}  // namespace cj
