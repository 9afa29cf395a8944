// A leaf computes one block of the result from a source into a sink. It does not know who calls it, or on which thread.
// `Leaf::build` has the driver cut the result into blocks that suit the caches, and share them among tasks.
#pragma once

#include "templates/blocks/multiplier.h"
#include "templates/blocks/source.h"
#include "templates/conv/boxes.h"

namespace cj::conv {

class Leaf {
 public:
  using Packed = std::vector<Address>;
  /// What a leaf is given in each task.
  struct Task {
    const Context& context;
    const Packed& packed;
    Source::Read read;
    Sink::Writer sink;
  };
  /// Takes some groups, and a box of the result whose channels count within each of those.
  using Compute = std::function<void(const Span& groups, const Box&)>;

  /// Adds the stages that lay out the filter.
  virtual Packed pack(const Context& context) const = 0;
  /// Takes the leaf's own scratch in the current task.
  virtual Compute open(const Task& task) const = 0;
  const Source& source() const { return source_; }

  void build(const Context& context) const;

 protected:
  Leaf(const char* name, const Convolution& conv, const Target& target) : name_(name), conv_(conv), target_(target) {}
  Leaf(const Leaf&) = default;
  ~Leaf() = default;

  /// The input as a dot product reads it.
  static Source::Narrow narrow_input(const Convolution& conv, const Multiplier& multiplier);
  /// Buffered if the result's layout or the epilogue calls for it.
  Sink sink_for(Type type, int along, const Extents& largest_box, int64_t chunks = 1) const;
  /// What passes through one core's caches between two runs.
  double footprint() const { return conv_.bytes() / real(grid_.tasks()); }
  double filter_footprint() const { return target_.has_cold_filter ? INFINITY : footprint(); }

  /// The work on a block, in pairs of what the core does and what it waits for meanwhile.
  struct BlockTally {
    Tally computing, fetching;  // in the register tiles
    Tally staging, reading;     // without staging, the tiles wait for the input
    Tally finishing, writing;   // without a buffer, they wait for the result
  };
  /// For the busiest task's share of so many blocks.
  BlockTally count_blocks(const Tally& tally, double blocks) const;
  /// The first reading of the source's box, with the factor that the leaf has for it.
  void count_reading(const Tally& tally, Price factor) const;
  /// The same for a box of the result, with the operands of the epilogue.
  void count_writing(const Tally& tally, const Extents& box, double footprint) const;
  void count_writing(const Tally& tally, const Extents& box) const { count_writing(tally, box, footprint()); }
  void count_finishing(const Tally& tally) const { sink_.count(tally, conv_.result_layout(), conv_.epilogue); }

  const char* name_;
  const Convolution& conv_;
  const Target& target_;
  Grid grid_;
  Source source_;
  Sink sink_;
};

}  // namespace cj::conv
