// The frame of every tuned gradient of w. It cuts w into blocks, whose sums stay in scratch while boxes
// of pixels pass by. Where tasks share a block, each sums a fixed part of the boxes, and a second stage
// adds the parts in order.
#pragma once

#include "templates/conv/boxes.h"
#include "templates/conv/stager.h"
#include "templates/plan/cost.h"

namespace cj::conv::gradient {

/// The first of `outputs` for which a tap reads the input, and the end of those.
std::pair<Index, Index> outputs_inside(Builder& builder, const Axis& axis, const Span& outputs, const Index& tap);

/// x is y, and the window has one tap: so y can be staged and transformed as x is.
Convolution reading_y(const Convolution& conv);
Site reading_y(const Site& site, const Convolution& reader);

/// Some filters and channels of each of some groups.
struct Block {
  Span groups, filters, channels;

  /// The channels of x and of y. A block of several groups has all of each.
  Span of_x(const Convolution& conv) const {
    return {groups.begin * conv.channels() + channels.begin, groups.size * channels.size};
  }
  Span of_y(const Convolution& conv) const {
    return {groups.begin * conv.filters() + filters.begin, groups.size * filters.size};
  }
  Box of_w(const Convolution& conv) const {
    return Box(conv.w.extents).with(dim::batch, of_y(conv)).with(dim::channel, channels);
  }
};

/// One box's products for one block.
struct Visit {
  Block block;
  Box pixels;
  Address sums;
  Index earlier;  // boxes that have added to the sums

  /// Adds registers to the sums, or starts the sums with them.
  void add(const std::vector<std::pair<Value, Address>>& terms) const;
};

/// A visit whose sums are a box of w, with what it reads.
struct Pass {
  const Visit& visit;
  Tensor x, y, sums;
  const std::optional<Stager>& x_stager;
};

class Reduction {
 public:
  struct Shape {
    int64_t groups, filters, channels;
    Pixels box;
    int64_t parts;
  };
  /// Both are made within their stage, so that they can take a task's scratch.
  using Adder = std::function<void(const Visit&)>;
  using Finisher = std::function<void(const Block&, const Address& sums)>;

  /// The numbers of parts that are worth a look.
  static std::vector<int64_t> part_counts(const Target& target, int64_t blocks);

  Reduction(const Convolution& conv, const Target& target, const Shape& shape);

  /// For sums that take `terms` from each box.
  const char* objection(int64_t terms, double amplification, double sums_elements) const;
  /// Given the cycles of a visit with the largest block and box, and those to finish that block.
  double cycles(double visiting, double finishing, double sums_bytes) const;
  /// The bytes that pass between two visits to the same elements of x or y.
  double footprint() const { return conv_.bytes() / real(blocks_.tasks() * boxes_.tasks()); }

  void write(const Site& site, const std::string& name, int64_t sums_elements, const std::function<Adder()>& adder,
             const std::function<Finisher()>& finisher) const;

  /// The largest boxes of those tensors that are copied, so that vectors can run along a dimension.
  struct Staging {
    int along;
    std::optional<Extents> x, y;
  };
  /// For the variants that sum plain products.
  void write(const Site& site, const std::string& name, const Layout& sums, const Staging& staging,
             const std::function<void(const Pass&)>& sweep,
             const std::function<void(const Box& weights, const Tensor& sums)>& finish) const;

 private:
  const Convolution& conv_;
  const Target& target_;
  Shape shape_;
  Grid boxes_, blocks_;
};

}  // namespace cj::conv::gradient
