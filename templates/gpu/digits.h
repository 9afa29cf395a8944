// Threads are numbered in one dimension, and read their places from the digits of that number.
#pragma once

#include "templates/blocks/tensor.h"

namespace cj::gpu {

/// The quotient and the remainder. Terms too small to carry stay out of the division, so that what differs only
/// in them shares it.
std::pair<Index, Index> divided(Builder& builder, const Index& number, int64_t radix);

/// The last digit is the fastest. The first is as large as the number makes it.
template <size_t count>
std::array<Index, count> digits_of(Builder& builder, Index number, const std::array<int64_t, count>& radices) {
  std::array<Index, count> digits;
  size_t first = 0;
  while (first < count && radices[first] == 1) ++first;
  for (size_t i = count; i-- > first + 1;) std::tie(number, digits[i]) = divided(builder, number, radices[i]);
  if (first < count) digits[first] = number;
  return digits;
}

/// The longest vector, a power of two up to `most`, that fills a dimension with aligned and contiguous pieces.
int64_t run_along(const Layout& layout, int d, int64_t most);

/// A tensor cut into patches, which are numbered in the order of its memory.
class Patchwork {
 public:
  explicit Patchwork(const Layout& layout, const Extents& patch = {1, 1, 1, 1, 1});

  int64_t count() const { return count_; }
  Point origin(Builder& builder, const Index& number) const;
  /// Patches at the far edges may be smaller, and have code of their own.
  void visit(Builder& builder, const Index& number, const std::function<void(const Box&)>& body) const;

 private:
  Extents extents_, patch_, radices_;
  Order order_ = channels_first;
  int64_t count_ = 1;
};

}  // namespace cj::gpu
