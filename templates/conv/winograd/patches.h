// How Winograd's method cuts a convolution. A patch is the outputs of one transform. They lie a dilation apart, so the
// patches of a dilated axis interleave. A kernel that is too long for one transform is cut into pieces, each as long as
// the step from patch to patch, so that all pieces share the transformed inputs. The depth is never transformed: each
// of its taps is a piece. A patch's products are summed over the pieces before they are transformed back.
#pragma once

#include "templates/conv/boxes.h"
#include "templates/conv/winograd/toom_cook.h"

namespace cj::conv {

struct PatchAxis {
  PatchAxis() = default;
  PatchAxis(const Axis& axis, int64_t outputs, bool is_transformed);

  int64_t outputs = 1;           // of a patch
  int64_t taps = 1, pieces = 1;  // of a piece, and of the kernel; zeros fill the last piece
  int64_t stride = 1, dilation = 1;
  const Algorithm* algorithm = nullptr;  // null if it would need too many points

  /// So many patches interleave, and together they cover a period.
  int64_t spacing() const { return outputs > 1 ? dilation : 1; }
  int64_t period() const { return outputs * spacing(); }
  /// The patches that cover so many outputs, and the patches of inputs that those read.
  int64_t count(int64_t extent) const { return extent / period() * spacing() + std::min(extent % period(), spacing()); }
  int64_t inputs(int64_t extent) const { return (count(extent) - 1) * step() + (pieces - 1) * dilation + 1; }
  /// From the inputs of one patch to those of the next, in patches of inputs. Those of a single tap are pixels.
  int64_t step() const { return outputs == 1 && taps == 1 ? stride : 1; }

  Index first_output(Builder& builder, const Index& patch) const {
    return builder.divide(patch, spacing()) * period() + builder.modulo(patch, spacing());
  }
  Index first_input(Builder& builder, const Index& input) const {
    return first_output(builder, input) * (stride / step());
  }
};

class Patches {
 public:
  /// Those that are worth a look.
  static std::vector<Patches> sizes(const Convolution& conv);

  Patches(const Convolution& conv, int64_t down, int64_t across);
  /// Ask this before the algorithms.
  const char* objection() const;
  /// The same patches as the filter's gradient reads them in y.
  Patches of_y() const;

  const Convolution& conv() const { return *conv_; }
  const PatchAxis& operator[](int d) const { return axes_[d - first_axis]; }
  const Algorithm& vertical() const { return *(*this)[dim::height].algorithm; }
  const Algorithm& horizontal() const { return *(*this)[dim::width].algorithm; }
  int64_t points() const { return vertical().points() * horizontal().points(); }
  int64_t pieces() const { return axes_[0].pieces * axes_[1].pieces * axes_[2].pieces; }
  double amplification() const { return vertical().amplification * horizontal().amplification; }
  /// Of both passes, for one vector.
  void count_transform(const Tally& tally, LinearMap Algorithm::* map) const;

  /// Boxes that are worth a look, from about so many patches up, in a number that the tasks can share.
  std::vector<Pixels> boxes(int64_t least, int64_t tasks) const;
  /// With the zeros that fill the last piece.
  Window window() const;
  Extents whole(Extents box) const;
  /// The inputs that the patches of a box read.
  Extents reach(const Extents& box) const;
  /// The patches of a box, and those of its inputs.
  int64_t count(const Extents& box) const;
  int64_t inputs(const Extents& box) const;
  /// So many consecutive patches read consecutive patches of inputs.
  int64_t run(const Extents& box) const;

  /// The numbers of the first and the last patch of the box that may meet these outputs of one row.
  std::pair<Index, Index> meeting(Builder& builder, const Box& box, const Box& row) const;
  /// Calls `body` for each vector of channels in each patch, with its first element and the patch's number in the box.
  using Body = std::function<void(const Lanes&, const Index&)>;
  void for_each(Builder& builder, const Box& box, Type type, const Body& body) const;
  /// The same for the patches of inputs, but for those in planes of padding.
  void for_each_input(Builder& builder, const Box& box, const Window& window, Type type, const Body& body) const;
  /// Calls `body` with the number of the inputs that one piece of a patch reads, unless their plane is padding.
  void if_read(Builder& builder, const Box& box, const Index& patch, const Index& piece,
               const Builder::IndexedBody& body) const;
  Point first_tap(Builder& builder, const Index& piece) const;

  /// A vector of filters for some channels, as the transforms of the filter read and write it.
  Layout taps_layout(Type type, int64_t channels) const;
  /// Room for what lies between the two passes of any transform.
  Address half_way(Builder& builder, const Target& target) const;

 private:
  const Convolution* conv_;
  std::array<PatchAxis, rank - first_axis> axes_;
};

}  // namespace cj::conv
