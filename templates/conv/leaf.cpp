#include "templates/conv/leaf.h"

namespace cj::conv {

void Leaf::build(const Context& context) const {
  const Packed packed = pack(context);
  grid_.drive(context.builder, name_, ir::Phase::run, [&] {
    const Sink::Writer sink = sink_.open(target_, context.result);
    const Source::Read read = source_.open(target_, conv_.result == Result::y ? context.x : context.y);
    return [compute = open({context, packed, read, sink})](const Grid::Spans& at) { compute(at[rank], Box(at)); };
  });
}

Source::Narrow Leaf::narrow_input(const Convolution& conv, const Multiplier& multiplier) {
  // Halves have room for the difference from the zero point. Bytes only change their sign's convention.
  int64_t shift = -conv.zero;
  if (ir::is_8_bit(multiplier.input)) shift = ir::range_of(multiplier.input).min - ir::range_of(conv.stored).min;
  return {conv.stored, multiplier.input, shift, conv.zero + shift};
}

Sink Leaf::sink_for(Type type, int along, const Extents& largest_box, int64_t chunks) const {
  return {type, along, largest_box, Sink::needs_buffer(conv_.result_layout(), conv_.epilogue, along), chunks};
}

Leaf::BlockTally Leaf::count_blocks(const Tally& tally, double blocks) const {
  const Tally each = tally.times(blocks * grid_.largest_share());
  each.step("driver").add(Price::block);
  const Tally staging = each.step("source"), computing = each.step("tiles"), finishing = each.step("sink");
  const Tally fetching = computing.meanwhile();
  return {computing, fetching,
          staging,   source_.is_staged() ? staging.meanwhile() : fetching,
          finishing, sink_.is_buffered ? finishing.meanwhile().times(Price::flushed_write) : fetching};
}

void Leaf::count_reading(const Tally& tally, Price factor) const {
  // Hardware follows so many streams. A tile reads all planes in turn, and staging reads a run of each at a time.
  constexpr int64_t most_streams = 32;
  constexpr double shortest_stream_bytes = 1024;
  const int bytes = conv_.element_bytes();
  const int64_t step = conv_.x.strides[dim::width];
  // Streams end at pages, so planes that share pages crowd them less.
  const bool has_paged_planes = conv_.x.strides[dim::channel] * bytes >= page_bytes;
  const double near_bytes = (has_paged_planes ? 0.5 : 2) * real(target_.l3_share_bytes);
  const bool has_many_far_planes = target_.has_distant_l3 && conv_.taps() == 1 && conv_.channels() > most_streams &&
                                   conv_.x.block == 1 && 0 < step && step <= max_picked_stride &&
                                   volume(conv_.x.extents) * bytes > near_bytes;
  const auto has_long_runs = [&] {
    return step > 1 || run_bytes(conv_.x, source_.reach(), bytes) >= shortest_stream_bytes;
  };
  const bool is_unforeseen = has_many_far_planes && (!source_.is_staged() || !has_long_runs());
  source_.count_reading(tally.times(is_unforeseen ? Price::unforeseen_read : factor), footprint());
}

void Leaf::count_writing(const Tally& tally, const Extents& box, double footprint) const {
  tally.fetch(conv_.result_layout(), box, conv_.result_bytes(), footprint);
  for (const Layout& operand : conv_.epilogue.operands) {
    if (!is_per_channel(operand)) tally.fetch(operand, box, conv_.result_bytes(), footprint);
  }
}

}  // namespace cj::conv
