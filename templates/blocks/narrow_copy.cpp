#include "templates/blocks/narrow_copy.h"

#include <algorithm>

namespace cj {
namespace {

/// The same elements as one run along the channels for each row, if the pixels are adjacent in both layouts.
Extents joined_pixels(Extents extents, const Layout& one, const Layout& other) {
  const auto is_packed = [&](const Layout& layout) {
    return layout.step(dim::channel) == 1 && layout.strides[dim::width] == extents[dim::channel];
  };
  if (is_packed(one) && is_packed(other)) extents[dim::channel] *= std::exchange(extents[dim::width], 1);
  return extents;
}

bool moves_words(ir::Scalar from, const Layout& source, const Extents& extents, ir::Scalar to,
                 const Layout& destination) {
  return ir::bytes_of(from) == ir::bytes_of(to) && source.block == 1 && source.step(dim::channel) == 1 &&
         destination.step(dim::channel) == 1 && extents[dim::channel] * ir::bytes_of(to) >= word_bytes;
}

/// Covers each run of channels with vectors of words. The last word may overlap the one before.
void for_each_words(const Target& target, const Tensor& tensor, const Box& box,
                    const std::function<void(const Point&, int lanes, int64_t words)>& body) {
  Builder& builder = *tensor.builder;
  const int64_t in_word = word_bytes / ir::bytes_of(builder.scalar_of(tensor.base)),
                elements = box.extents[dim::channel];
  const int lanes = vector_for(target, ir::Scalar::u32, elements / in_word).lanes;
  for_each_point(builder, tensor.layout, box.with(dim::channel, {box.origin[dim::channel]}), [&](const Point& run) {
    constexpr int64_t unroll = 4;
    tiles(builder, {0, elements / in_word}, unroll * lanes, [&](const Span& words) {
      for (int64_t first = 0; first < words.size; first += lanes)
        body(moved(run, dim::channel, (words.begin + first) * in_word), lanes,
             std::min<int64_t>(lanes, words.size - first));
    });
    if (elements % in_word != 0) body(moved(run, dim::channel, elements - in_word), 1, 1);
  });
}

double in_each_byte(int64_t number) { return real((number & 0xff) * 0x01010101); }

bool has_words_for_planes(const Layout& source, const Extents& extents, ir::Scalar to, const Layout& destination) {
  return joins_planes(source, extents[dim::channel], to) && destination.strides[dim::width] == word_bytes;
}

void join_planes(const Target& target, const Tensor& source, const Box& box, const Tensor& destination, int64_t shift) {
  Builder& builder = *source.builder;
  const Type type = vector_for(target, ir::Scalar::u32, box.extents[dim::width]);
  const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
    d == dim::channel ? proceed(whole) : tiles(builder, whole, d == dim::width ? type.lanes : 1, proceed);
  };
  for_each_part(destination.layout, box, cut, [&](const Box& run) {
    Value words = builder.constant(type, in_each_byte(shift));
    for (int channel = 0; channel < run.extents[dim::channel]; ++channel) {
      const Value bytes =
          builder.load(type, source.at(moved(run.origin, dim::channel, channel)), run.extents[dim::width]);
      words = words ^ ((bytes & 0xff) << 8 * channel);
    }
    builder.store_raw(words, destination.at(run.origin), run.extents[dim::width]);
  });
}

}  // namespace

bool joins_planes(const Layout& source, int64_t channels, ir::Scalar element) {
  return ir::is_8_bit(element) && 1 < channels && channels <= word_bytes && source.step(dim::width) == 1;
}

void copy_narrow(const Target& target, ir::Scalar scalar, const Tensor& source, Box box, const Tensor& destination,
                 int64_t shift) {
  Builder& builder = *source.builder;
  if (has_words_for_planes(source.layout, box.extents, builder.scalar_of(destination.base), destination.layout))
    return join_planes(target, source, box, destination, shift);
  if (source.layout.block == 1) box.extents = joined_pixels(box.extents, source.layout, destination.layout);
  if (!moves_words(builder.scalar_of(source.base), source.layout, box.extents, builder.scalar_of(destination.base),
                   destination.layout)) {
    box.extents = joined_rows(box.extents, {&source.layout, &destination.layout});
    return read_box(target, scalar, source, box, destination.layout, [&](Value value, const Lanes& lanes) {
      destination.store(shift == 0 ? value : value + real(shift), lanes);
    });
  }
  for_each_words(target, destination, box, [&](const Point& first, int lanes, int64_t words) {
    // Between u8 and s8 the shift is 128 either way, which flips a bit.
    const Value value = builder.load_raw(lanes, source.at(first), words);
    builder.store_raw(shift == 0 ? value : value ^ like(value, in_each_byte(shift)), destination.at(first), words);
  });
}

void fill_narrow(const Target& target, ir::Scalar scalar, const Tensor& tensor, Box box, int64_t number) {
  Builder& builder = *tensor.builder;
  if (std::ranges::count(box.extents, 0) > 0) return;
  box.extents = joined_pixels(box.extents, tensor.layout, tensor.layout);
  const ir::Scalar element = builder.scalar_of(tensor.base);
  if (!moves_words(element, tensor.layout, box.extents, element, tensor.layout)) {
    return for_each_vector(builder, target, scalar, tensor.layout, box, [&](Type type, const Lanes& lanes) {
      tensor.store(builder.constant(type, real(number)), lanes);
    });
  }
  for_each_words(target, tensor, box, [&](const Point& first, int lanes, int64_t words) {
    builder.store_raw(builder.constant({ir::Scalar::u32, lanes}, in_each_byte(number)), tensor.at(first), words);
  });
}

void count_narrow_copy(const Tally& tally, ir::Scalar from, const Layout& source, const Extents& extents, ir::Scalar to,
                       const Layout& destination) {
  if (has_words_for_planes(source, extents, to, destination))
    return count_copy(tally, ir::Scalar::u32, source, extents, source);
  Extents joined = source.block == 1 ? joined_pixels(extents, source, destination) : extents;
  const bool is_raw = moves_words(from, source, joined, to, destination);
  if (is_raw) joined[dim::channel] = ceil_divide(joined[dim::channel] * ir::bytes_of(to), word_bytes);
  // A conversion each way takes about as long as the load and the store.
  count_copy(tally.times(is_raw ? 1 : to == ir::Scalar::bf16 ? 3 : 2), ir::Scalar::u32, source, joined, destination);
}

}  // namespace cj
