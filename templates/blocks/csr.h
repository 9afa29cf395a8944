// A tensor in compressed sparse rows. The runtime checks its pattern before any code reads it.
#pragma once

#include "templates/blocks/tensor.h"
#include "templates/plan/cost.h"

namespace cj {

struct Csr {
  /// `place` is row-major within the box.
  using Visitor = std::function<void(const Index& place, const Address& value)>;

  Builder* builder = nullptr;
  Address offsets, columns, values;
  Extents extents;
  bool marks_absence = false;  // when it is expanded: absent elements become -0, and stored zeros +0

  /// Of the number of entries.
  Address count() const { return offsets + extents[dim::batch]; }

  /// The box is whole along all spatial axes but the first that the tensor has, along which it may reach outside.
  void for_each_entry(const Box& box, const Visitor& visit) const;
  /// Writes a box in row-major order.
  void expand(const Target& target, ir::Scalar scalar, const Box& box, const Address& to) const;
  /// The same into the task's scratch.
  Address expanded(const Target& target, ir::Scalar scalar, const Box& box) const;
};

/// 0 for an element that was absent before it was expanded with marks, else 1.
Value presence(Value element);

inline void count_expansion(const Tally& tally, double elements, double density) {
  tally.add(Price::expanded_element, elements);
  tally.add(Price::expanded_entry, elements * density);
}

}  // namespace cj
