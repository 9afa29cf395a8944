// What Winograd's method shares between y and w: the transform of what patches read.
#pragma once

#include "templates/blocks/source.h"
#include "templates/conv/winograd/patches.h"

namespace cj::conv {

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

/// Transforms the patches of a source that a box of outputs reads, into a row for each patch of inputs.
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
  void operator()(const Box& box, const std::function<void(const Tensor&, const Box&)>& then = {}) const;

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
