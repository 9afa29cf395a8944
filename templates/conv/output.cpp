#include "templates/conv/output.h"

#include "templates/blocks/copy.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

Layout buffer_layout(Type type, int along, Extents box) {
  box[along] = round_up(box[along], type.lanes);
  return dense_layout(box, along == dim::channel ? channels_last : channels_first);
}

}  // namespace

void finish(const Site& site, Value sum, const Lanes& lanes) {
  if (site.bias) sum = sum + site.bias->load(sum.type, lanes);
  if (site.residual) sum = sum + site.residual->load(sum.type, lanes);
  site.y.update(site.conv.activation(sum), lanes, site.conv.accumulate);
}

void add_earlier_chunks(const Tensor& buffer, const std::vector<Sum>& sums, const Index& chunk) {
  Builder& builder = *sums.front().value.builder;
  builder.guard(chunk, {.min = 1}, [&] {
    for (const auto& [value, lanes] : sums)
      builder.assign(value, value + builder.load(value.type, buffer.at(lanes.first)));
  });
}

bool Output::is_buffered(const Convolution& conv, int along) {
  constexpr int most_operations_in_tile = 3;
  const auto suits = [&](const Layout& layout) { return layout.block == 1 && layout.is_contiguous(along); };
  return !suits(conv.y) || (conv.residual && !suits(*conv.residual)) ||
         conv.activation.operations() > most_operations_in_tile;
}

double Output::cycles(const Convolution& conv, const Target& target, Type type, int along, const Extents& box) {
  const double vectors = volume(box) / real(box[along]) * real(ceil_divide(box[along], type.lanes));
  const int additions = (conv.has_bias ? 1 : 0) + (conv.residual ? 1 : 0) + (conv.accumulate != 0 ? 1 : 0);
  const double arithmetic = 0.5 * (additions + conv.activation.operations());
  if (!is_buffered(conv, along)) return vectors * (0.21 + arithmetic);
  return vectors * (1 + arithmetic) +
         2.5 * copy_cycles(target, conv.scalar, buffer_layout(type, along, box), box, conv.y);
}

Output::Output(const Site& site, Type type, int along, const Extents& largest_box, int64_t chunks)
    : site_(site), is_buffered_(is_buffered(site.conv, along)), chunks_(chunks) {
  if (!is_buffered_ && chunks == 1) return;
  const Layout layout = buffer_layout(type, along, largest_box);
  buffer_ = {&site.builder, site.builder.task_scratch("sums", type.scalar, layout.span()), layout};
}

void Output::put(const Box& box, const std::vector<Sum>& sums, const Index& chunk) const {
  Builder& builder = site_.builder;
  const Tensor buffer = buffer_.placed_at(box.origin);
  add_earlier_chunks(buffer, sums, chunk);
  const auto keep = [&] {
    for (const auto& [value, lanes] : sums) builder.store(value, buffer.at(lanes.first));
  };
  if (is_buffered_) return keep();
  builder.guard(chunk, {.max = chunks_ - 2}, keep, [&] {
    for (const auto& [value, lanes] : sums) finish(site_, value, lanes);
  });
}

void Output::flush(Box box) const {
  if (!is_buffered_) return;
  const Convolution& conv = site_.conv;
  box.extents = joined_rows(box.extents, {&buffer_.layout, &conv.y, conv.residual ? &*conv.residual : &conv.y});
  read_box(site_.target, conv.scalar, buffer_.placed_at(box.origin), box, conv.y,
           [&](Value sum, const Lanes& lanes) { finish(site_, sum, lanes); });
}

}  // namespace cj::conv
