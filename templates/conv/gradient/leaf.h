// A leaf for the gradient of w adds the products of one box of pixels to the sums of one block of w, which stay in
// scratch while the boxes pass by. With too few blocks for the tasks, `build` splits the reduction: each task sums a
// fixed part of the boxes, and a second stage adds the parts in order.
#pragma once

#include "templates/blocks/contraction.h"
#include "templates/blocks/source.h"
#include "templates/conv/boxes.h"

namespace cj::conv::gradient {

/// The first of `outputs` for which a tap reads the input, and the end of those.
std::pair<Index, Index> outputs_inside(Builder& builder, const Axis& axis, const Span& outputs, const Index& tap);

/// The numbers of parts that are worth a look.
std::vector<int64_t> part_counts(const Target& target, int64_t blocks);

class Leaf {
 public:
  /// Some filters and channels of each of some groups. A block of several groups has all of each.
  struct Block {
    Span groups;
    Span x, y;  // their channels
    Box weights;
    Address sums;
  };
  /// One box's products for one block.
  struct Visit : Block {
    Box pixels;
    Index earlier;  // boxes that have added to the sums
  };

  /// Both take their scratch in the current task.
  virtual std::function<void(const Visit&)> open(const Context& context, const Source::Read& x,
                                                 const Source::Read& y) const = 0;
  virtual std::function<void(const Block&)> open_finish(const Context& context) const = 0;
  virtual int64_t sums_elements() const = 0;

  void build(const Context& context) const;

 protected:
  struct Shape {
    int64_t groups, filters, channels;
    Pixels box;
    int64_t parts;
  };
  Leaf(const char* name, const Convolution& conv, const Target& target, const Shape& shape);
  Leaf(const Leaf&) = default;
  ~Leaf() = default;

  /// For sums that take `terms` from each box.
  const char* objection_to_sums(int64_t terms, double amplification, double elements) const;
  /// Counts the driver's work, and returns the tallies for a visit to the largest block and box, and for finishing it.
  std::pair<Tally, Tally> count_blocks(const Tally& tally, double sums_bytes) const;
  /// The bytes that pass between two visits to the same elements of x or y.
  double footprint() const { return conv_.bytes() / real(blocks_.tasks() * boxes_.tasks()); }

  const Convolution& conv_;
  const Target& target_;
  Extents inputs_, outputs_;  // of the largest box, with a block's channels and filters
  Source x_, y_;

 private:
  /// Whether the blocks are so few that the adding of their parts is worth a stage of its own, which cuts them finer.
  bool adds_in_slices() const { return 4 * blocks_.boxes() <= target_.threads; }
  Block block_at(const Grid::Spans& at, const Address& sums) const;

  const char* name_;
  Shape shape_;
  Grid boxes_, blocks_;
};

/// A leaf whose sums are plain products, and so a box of w.
class ProductLeaf : public Leaf {
 public:
  std::function<void(const Visit&)> open(const Context& context, const Source::Read& x,
                                         const Source::Read& y) const override;
  /// The last element may be a whole vector.
  int64_t sums_elements() const final { return sums_layout().span() + cache_line_bytes; }

 protected:
  using Leaf::Leaf;
  struct Pass {
    const Visit& visit;
    Tensor x, y, sums;
  };
  /// Of the largest block.
  virtual Layout sums_layout() const = 0;
  virtual void sweep(const Pass& pass) const = 0;
};

}  // namespace cj::conv::gradient
