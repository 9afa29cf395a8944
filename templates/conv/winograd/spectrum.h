// What Winograd's method shares between y and w: patches of outputs, and the transform of what they read.
#pragma once

#include "templates/blocks/source.h"
#include "templates/conv/context.h"
#include "templates/conv/winograd/toom_cook.h"

namespace cj::conv {

struct Patches {
  static const char* objection(const Convolution& conv);
  /// Those that are worth a look.
  static std::vector<Patches> sizes(const Convolution& conv);

  const Convolution* conv;
  int64_t down, across;  // outputs of one transform

  /// Ask this before the algorithms.
  const char* objection() const;
  const Algorithm& vertical() const {
    return toom_cook(down, conv->window[dim::height].kernel, conv->window[dim::height].stride);
  }
  const Algorithm& horizontal() const {
    return toom_cook(across, conv->window[dim::width].kernel, conv->window[dim::width].stride);
  }
  int64_t points() const { return vertical().points() * horizontal().points(); }
  double amplification() const { return vertical().amplification * horizontal().amplification; }
  /// Of both passes, for one vector.
  void count_transform(const Tally& tally, LinearMap Algorithm::* map) const;

  Extents whole(Extents box) const;
  int64_t count(const Extents& box) const {
    return box[dim::depth] * ceil_divide(box[dim::height], down) * ceil_divide(box[dim::width], across);
  }
  /// Of the patch that has this output, among those of the box.
  Index number_of(Builder& builder, const Box& box, const Point& output) const;
  /// Calls `body` for each vector of channels in each patch, with the patch's number in the box.
  void for_each(Builder& builder, const Box& box, Type type,
                const std::function<void(const Lanes&, const Index&)>& body) const;
  /// A vector of filters for some channels, as the transforms of the filter read and write it.
  Layout taps_layout(Type type, int64_t channels) const {
    return dense_layout({type.lanes, channels, 1, conv->w.extents[dim::height], conv->w.extents[dim::width]},
                        {1, 2, 3, 4, 0});
  }
  /// Room for what lies between the two passes of any transform.
  Address half_way(Builder& builder, const Target& target) const;
};

/// A matrix for each point, in the task's scratch. Rows and matrices are spread over the cache's sets.
class Spectrum {
 public:
  Spectrum(Builder& builder, const std::string& name, const Patches& patches, int64_t rows, int64_t columns);

  Address at(const Index& point, const Index& row, const Index& column) const {
    return memory_ + point * slab_ + row * pitch_ + column;
  }

 private:
  int64_t pitch_, slab_;
  Address memory_;
};

/// Transforms the patches of a source that a box of outputs reads, into a row for each patch.
class InputTransform {
 public:
  /// It stages one vector of channels at a time, unless the channels are contiguous. Boxes are in whole patches.
  static Source source_for(const Target& target, ir::Scalar scalar, const Layout& tensor, const Window& window,
                           Extents largest_box);
  /// `footprint` bytes pass between two uses of the spectrum, and `all_bytes` between two of the source.
  static void count(const Tally& tally, const Source& source, const Patches& patches, LinearMap Algorithm::* map,
                    const Extents& box, double all_bytes, double footprint);

  InputTransform(const Context& context, const Source& source, Source::Read read, const Patches& patches,
                 LinearMap Algorithm::* map, const Extents& largest_box);
  /// `then` gets each part of the channels after its transform, while it is still near: a staged copy, or x itself.
  void operator()(Box box, const std::function<void(const Tensor&, const Box&)>& then = {}) const;

  const Source& source;
  const Spectrum spectrum;

 private:
  const Context& context_;
  Source::Read read_;
  Patches patches_;
  LinearMap Algorithm::* map_;
  Type type_;
  Address half_way_;
};

}  // namespace cj::conv
