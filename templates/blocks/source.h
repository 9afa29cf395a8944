// A source gives a leaf the input of one block. It is the tensor in place, or a staged copy in the task's scratch,
// which has its padding, the type of the sums, and the order that the leaf's vectors need. Each element appears once in
// the copy: it is not an im2col.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/problem/window.h"

namespace cj {

class Source {
 public:
  /// Returns what a box reads, indexed as the tensor is. With vectors along the width, ask `column` for the last index.
  using Read = std::function<Tensor(const Box&)>;

  Source() = default;
  /// For boxes that lie within the tensor.
  Source(const Layout& tensor, Type type, int along, const Extents& largest_box, bool is_staged);
  /// For boxes that have the tensor's channels, and the positions of windows. Along the width they grow to whole
  /// vectors.
  Source(const Layout& tensor, const Window& window, Type type, int along, const Extents& largest_box, bool is_staged);

  /// Makes the copy one for a dot product. It has `element`s, which are the tensor's plus `shift`, and its padding is
  /// `zero`.
  struct Narrow {
    ir::Scalar stored, element;
    int64_t shift, zero;
    int64_t slack = 3;  // elements that may be read past its end, as for the rest of a word
  };
  void narrow_to(const Narrow& narrow) { narrow_ = narrow; }

  bool is_staged() const { return is_staged_; }
  const Layout& layout() const { return tensor_; }
  const Window& window() const { return window_; }
  /// What the largest box reads. A copy has all its padding and gaps.
  Extents reach() const { return reach_of(box_); }
  double bytes() const { return volume(reach()) * ir::bytes_of(element()); }
  Layout copy_layout() const;

  const char* objection() const;
  /// The instructions that stage the largest box, and the fetching of it when `footprint` bytes lie between two uses.
  void count_staging(const Tally& tally) const;
  void count_reading(const Tally& tally, double footprint) const {
    tally.fetch(tensor_, reach(), ir::bytes_of(narrow_ ? narrow_->stored : type_.scalar), footprint);
  }

  /// Takes its scratch in the current task.
  Read open(const Target& target, const Tensor& tensor) const;
  /// Where an output finds a tap.
  Index column(Builder& builder, const Index& output, const Index& tap) const;

 private:
  class Stager;
  ir::Scalar element() const { return narrow_ ? narrow_->element : type_.scalar; }
  Extents reach_of(Extents box) const;
  /// A strided row is split by the remainder of each position, so that vectors along it are contiguous.
  int64_t phases() const { return along_ == dim::width ? window_[dim::width].stride : 1; }
  int64_t phase_length() const;

  Layout tensor_;
  Window window_;
  Type type_;
  int along_ = dim::channel;
  Extents box_{};
  std::optional<Narrow> narrow_;
  bool is_staged_ = false, has_window_ = false;
};

}  // namespace cj
