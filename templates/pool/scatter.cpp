#include "templates/pool/scatter.h"

namespace cj::pool {

Scatter::Scatter(const Pooling& pool, const Target& target, const Choice& choice)
    : pool_(pool), target_(target), box_(pool.inputs), is_staged_(choice.staged != 0) {
  box_[dim::batch] = 1;
  box_[dim::channel] = std::min(choice.planes, box_[dim::channel]);
}

const char* Scatter::objection_to_sums() const {
  const bool fit_dx = pitch(pool_.large) && pool_.accumulate == 0 && pool_.working_scalar(target_) == pool_.scalar;
  return is_staged_ || fit_dx ? nullptr : "these sums have to be staged";
}

Tally Scatter::count_planes(const Tally& tally) const {
  const Layout& dx = pool_.large;
  const int bytes = ir::bytes_of(pool_.scalar);
  const double box_bytes = touched_bytes(dx, box_, bytes);
  const Tally box = tally.times(volume(pool_.inputs) / volume(box_) / real(target_.threads));
  box.add(Price::block);
  if (is_staged_) box.fetch(3 * volume(box_) * bytes, 2 * box_bytes);
  if (is_staged_) box.add(Price::pool_cleared, volume(box_));
  const Tally writing = (is_staged_ ? box : box.times(Price::pool_in_place)).step("sink");
  count_copy(writing, pool_.scalar, is_staged_ ? sums_layout() : dx, box_, dx);
  writing.meanwhile().times(Price::pool_write).fetch(box_bytes, volume(pool_.inputs) * bytes);
  return tally.times(volume(pool_.outputs) / real(target_.threads));
}

void Scatter::build(const Tensors& tensors) const {
  Builder& builder = tensors.builder;
  const ir::Scalar scalar = pool_.working_scalar(target_);
  grid_of(pool_.inputs, box_, target_.threads).drive(builder, "scatter", ir::Phase::run, [&] {
    const Tensor buffer = is_staged_ ? task_buffer(builder, "sums", scalar, sums_layout()) : Tensor{};
    return [&, buffer, add = open(tensors)](const Grid::Spans& at) {
      const Box box(at);
      const Tensor sums = is_staged_ ? buffer.placed_at(box.origin) : tensors.large;
      clear(sums, box);
      add(sums, Box(pool_.outputs).with(dim::batch, at[0]).with(dim::channel, at[1]));
      if (is_staged_) copy_box(target_, scalar, sums, box, tensors.large, pool_.accumulate);
    };
  });
}

std::optional<int64_t> Scatter::pitch(const Layout& layout) {
  int64_t step = 0, positions = 1;
  for (int d = dim::width; d >= first_axis; positions *= layout.extents[d--]) {
    if (positions == 1) step = layout.strides[d];
    if (layout.extents[d] > 1 && layout.strides[d] != step * positions) return std::nullopt;
  }
  return step;
}

Layout Scatter::sums_layout() const {
  const bool by_channel = pool_.large.step(dim::channel) == 1 && pool_.large.step(dim::width) != 1;
  return dense_layout(box_, by_channel ? channels_last : channels_first);
}

void Scatter::clear(Tensor sums, Box box) const {
  Layout part = sums.layout;
  part.extents = box.extents;
  if (part.block == 1 && part.is_dense()) {  // as one run, whose vectors stay aligned
    sums = {sums.builder, sums.at(box.origin), dense_layout({1, 1, 1, 1, part.span()}, channels_first)};
    box = Box(sums.layout.extents);
  }
  clear_box(target_, pool_.working_scalar(target_), sums, box);
}

}  // namespace cj::pool
