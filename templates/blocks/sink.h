// A sink takes a leaf's sums through the epilogue to memory, a block at a time. They wait in the task's scratch if they
// come in chunks, if the result runs another way than their vectors, or if the epilogue would crowd a register tile.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/problem/epilogue.h"

namespace cj {

/// A tensor that is written through an epilogue.
struct Destination {
  Tensor tensor;
  Epilogue epilogue{};
  std::vector<Address> operands{};

  void finish(Value sum, const Lanes& lanes) const;
  /// The same for a box of sums in memory.
  void finish(const Target& target, ir::Scalar scalar, const Tensor& sums, Box box) const;
};

/// Stores sums in a buffer, with what it has kept of them if `earlier` is not 0.
void keep_sums(const Tensor& buffer, const std::vector<Sum>& sums, const Index& earlier = 0);

struct Sink {
  struct Writer {
    /// Some of a box's sums, over one chunk of their terms.
    std::function<void(const Box&, const std::vector<Sum>&, const Index& chunk)> put;
    /// Ends a box.
    std::function<void(const Box&)> flush;
  };

  static bool needs_buffer(const Layout& result, const Epilogue& epilogue, int along);

  Type type;  // of the buffer
  int along = dim::channel;
  Extents largest_box{};
  bool is_buffered = false;
  int64_t chunks = 1;

  /// The instructions for the largest box, once its sums are in registers.
  void count(const Tally& tally, const Layout& result, const Epilogue& epilogue) const;
  /// Takes its scratch in the current task.
  Writer open(const Target& target, const Destination& destination) const;
};

}  // namespace cj
