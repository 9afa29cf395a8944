// What Winograd's method shares between y and w: patches of outputs, and the transform of what they read.
#pragma once

#include "templates/conv/stager.h"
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
  double cycles(LinearMap Algorithm::* map) const;

  Extents whole(Extents box) const;
  int64_t count(const Extents& box) const {
    return box[dim::depth] * ceil_divide(box[dim::height], down) * ceil_divide(box[dim::width], across);
  }
  /// Of the patch that has this output, among those of the box.
  Index number_of(Builder& builder, const Box& box, const Point& output) const;
  /// Calls `body` for each vector of channels in each patch, with the patch's number in the box.
  void for_each(Builder& builder, const Box& box, Type type,
                const std::function<void(const Lanes&, const Index&)>& body) const;
  /// Room for what lies between the two passes of any transform.
  Address half_way(Builder& builder, const Target& target) const;
};

/// A matrix for each point, in the task's scratch. Rows and matrices are spread over the cache's sets.
class Spectrum {
 public:
  static int64_t elements(const Patches& patches, int64_t rows, int64_t columns);
  Spectrum(Address memory, const Patches& patches, int64_t rows, int64_t columns);
  Spectrum(Builder& builder, std::string name, const Patches& patches, int64_t rows, int64_t columns)
      : Spectrum(builder.task_scratch(std::move(name), patches.conv->scalar, elements(patches, rows, columns)), patches,
                 rows, columns) {}

  Address at(const Index& point, const Index& row, const Index& column) const {
    return memory_ + point * slab_ + row * pitch_ + column;
  }

 private:
  Address memory_;
  int64_t pitch_, slab_;
};

/// Transforms the patches of `site.x` that a box of outputs reads, into a row for each patch.
class InputTransform {
 public:
  static bool is_staged(const Layout& x) { return x.block > 1 || !x.is_contiguous(dim::channel); }
  static const char* objection(const Convolution& source, const Target& target, const Extents& largest_box);
  /// `footprint` bytes pass between two uses of the spectrum, and `all_bytes` between two of x.
  static double cycles(const Convolution& source, const Target& target, const Patches& patches,
                       LinearMap Algorithm::* map, const Extents& box, double all_bytes, double footprint);

  /// `largest_box` is in whole patches.
  InputTransform(const Site& site, const Patches& patches, LinearMap Algorithm::* map, const Extents& largest_box);
  /// `then` gets each part of the channels after its transform, while it is still near: a staged copy, or x itself.
  void operator()(Box box, const std::function<void(const Tensor&, const Box&)>& then = {}) const;

  const Spectrum spectrum;

 private:
  const Site& site_;
  Patches patches_;
  LinearMap Algorithm::* map_;
  Type type_;
  Address half_way_;
  std::optional<Stager> stager_;
};

}  // namespace cj::conv
