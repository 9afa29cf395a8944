#include "templates/blocks/port.h"

#include "templates/blocks/copy.h"

namespace cj {

Layout Port::buffer_layout(int along, Type type, Extents box) {
  box[along] = round_up(box[along], type.lanes);
  return dense_layout(box, {1 - along, dim::depth, dim::height, dim::width, along});
}

Tensor Port::buffer(Builder& builder, ir::Scalar scalar, const Layout& layout) {
  return {&builder, builder.task_scratch("staged", scalar, layout.span()), layout};
}

Port::Port(const Target& target, const Tensor& tensor, ir::Scalar scalar, const Layout& buffer_layout, bool staged,
           double accumulate)
    : target_(target), tensor_(tensor), scalar_(scalar), accumulate_(accumulate) {
  if (staged) buffer_ = buffer(*tensor.builder, scalar, buffer_layout);
}

Tensor Port::buffer_for(const Box& box) const { return buffer_ ? buffer_->placed_at(box.origin) : tensor_; }

Tensor Port::read(const Box& box) const {
  if (buffer_) copy_box(target_, scalar_, tensor_, box, buffer_for(box));
  return buffer_for(box);
}

void Port::write(const Box& box, Value value, const Lanes& lanes) const {
  buffer_for(box).update(value, lanes, buffer_ ? 0 : accumulate_);
}

void Port::flush(const Box& box) const {
  if (buffer_) copy_box(target_, scalar_, buffer_for(box), box, tensor_, accumulate_);
}

}  // namespace cj
