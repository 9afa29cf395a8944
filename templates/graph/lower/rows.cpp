#include "templates/graph/lower/rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "templates/conv/problem.h"
#include "templates/pool/problem.h"

namespace cj::graph {
namespace {

/// Leaves alone a dimension along which the view is broadcast.
void narrow(View& view, int d, int64_t first, int64_t count) {
  if (view.shape[d] == 1) return;
  view.offset += first * view.strides[d];
  view.shape[d] = count;
  if (count == 1) view.strides[d] = 0;
}

}  // namespace

Rows::Rows(const Step& step, int dimension) : step_(&step) {
  const auto is_empty = [](const Place& place) { return count_of(place.view.shape) == 0; };
  if (step.is_part || step.places.back().view.shape.empty() || std::ranges::any_of(step.places, is_empty)) return;
  images_ = step.places.back().view.shape[0];
  const Loop* const loop = std::get_if<Loop>(&step.work);
  loop ? find_rows(*loop, dimension) : find_rows(std::get<Layer>(step.work));
}

void Rows::find_rows(const Layer& layer) {
  const Shape& shape = step_->places.back().view.shape;
  if (shape.size() < 3 || layer.name == "conv_transpose") return;
  const int d = rank + first_axis - static_cast<int>(shape.size());  // in the problem
  Axis axis{.input = shape[first_axis], .output = shape[first_axis]};
  if (const auto* pooling = dynamic_cast<const pool::PoolingProblem*>(step_->problem.get()))
    axis = pooling->pool.bins[d].axis;
  if (const auto* convolution = dynamic_cast<const conv::ConvolutionProblem*>(step_->problem.get())) {
    // A strip would hide that the axis is causal.
    if (convolution->conv.may_be_causal(d)) return;
    axis = convolution->conv.window[d];
  }
  if (axis.widest_pad() >= axis.reach(1)) return;  // some rows read nothing
  dimension_ = first_axis;
  axis_ = axis;
}

void Rows::find_rows(const Loop& loop, int d) {
  const Shape& shape = step_->places.back().view.shape;
  const auto mixes = [&](int d) {
    return loop.kind == Loop::Kind::resample ? d == loop.axis : shape[d] != loop.shape[d];
  };
  if (mixes(0)) images_ = 1;
  if (d == 0 || mixes(0) || mixes(d)) return;
  dimension_ = d;
  axis_ = {.input = shape[d], .output = shape[d]};
}

bool Rows::cuts(size_t argument) const {
  if (const Loop* const loop = std::get_if<Loop>(&step_->work)) return !loop->is_table(argument);
  return argument == 0 || argument + (std::get<Layer>(step_->work).has_residual ? 2 : 1) >= step_->places.size();
}

Step Rows::part(int64_t image, int64_t images, int64_t row, int64_t rows) const {
  Step part{step_->work, step_->places, step_->phase, step_->node, 0, true};
  const ir::Range window{row * axis_.stride - axis_.pad, row * axis_.stride - axis_.pad + axis_.reach(rows) - 1};
  const ir::Range read = ir::intersect(window, axis_.inside());
  for (size_t i = 0; i < part.places.size(); ++i) {
    View& view = part.places[i].view;
    if (cuts(i) && images < images_) narrow(view, 0, image, images);
    if (cuts(i) && rows < height())
      narrow(view, dimension_, i == 0 ? read.min : row, i == 0 ? read.max - read.min + 1 : rows);
  }
  if (Loop* const loop = std::get_if<Loop>(&part.work)) {
    if (images < images_) loop->shape[0] = images;
    if (rows < height()) loop->shape[dimension_] = rows;
  } else if (std::string& padding = std::get<Layer>(part.work).padding; rows < height() && !padding.empty()) {
    // The first axis's entry. With `round=ceil`, the last window hangs over the padding as it did.
    padding.replace(
        0, padding.find('x'),
        fmt::format(" pad={}:{}", read.min - window.min,
                    std::max<int64_t>(window.max - read.max - (row + rows == height() ? axis_.overhang : 0), 0)));
  }
  return part;
}

std::vector<Step> Rows::cut(int64_t begin, int64_t end) const {
  std::vector<Step> parts;
  while (begin < end) {
    const int64_t row = begin % height(), rows = std::min(height() - row, end - begin);
    const int64_t images = rows == height() ? (end - begin) / height() : 1;
    parts.push_back(part(begin / height(), images, row, rows));
    begin += images * rows;
  }
  return parts;
}

int64_t Rows::rows_before(int64_t offset) const {
  const View& view = step_->places.back().view;
  int64_t rest = offset - 1 - view.offset;
  if (rest < 0) return 0;
  const int64_t image = images_ == 1 ? 0 : std::min(rest / view.strides[0], images_ - 1);
  rest -= image == 0 ? 0 : image * view.strides[0];
  return image * height() + (height() == 1 ? 1 : std::min(rest / view.strides[dimension_] + 1, height()));
}

int64_t Rows::least_offset(size_t argument, int64_t row) const {
  const View& view = step_->places[argument].view;
  if (!cuts(argument) || count() == 1) return view.offset;
  const int64_t image = row / height(), output = row % height();
  const int64_t first = argument == 0 ? std::max<int64_t>(output * axis_.stride - axis_.pad, 0) : output;
  const int64_t within = first * view.strides[dimension_];
  return view.offset + image * view.strides[0] + (image + 1 < images_ ? std::min(within, view.strides[0]) : within);
}

}  // namespace cj::graph
