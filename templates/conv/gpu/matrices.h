// A convolution's tensors as matrices: y is patches of x times the filters. The patches are never stored.
#pragma once

#include "templates/conv/context.h"
#include "templates/gpu/factor.h"

namespace cj::conv {

/// A feature is a channel and a tap. They are numbered by chunk of channels, by tap, then by channel.
class Matrices {
 public:
  /// w has only the first `weighted` channels. Unless `chunk` divides the channels, only bulk copies can read the
  /// patches. Without a context, the factors cannot find their elements.
  Matrices(const Convolution& conv, int64_t chunk, int64_t weighted, bool wants_maps, const Context* context)
      : conv_(conv),
        chunk_(chunk),
        weighted_(weighted),
        wants_maps_(wants_maps && conv.groups == 1),
        context_(context) {}

  gpu::Factor patches() const;  // pixels by features
  gpu::Factor filters() const;  // filters by features
  gpu::Factor outputs() const;  // pixels by filters

  Point in_y(const Index& group, const Index& pixel, const Index& filter) const;
  Point in_w(const Index& group, const Index& filter, const Index& feature) const;
  /// What holds of an element that w really has.
  std::vector<ir::Condition> is_in_w(const Point& point) const;

 private:
  int64_t features() const { return round_up(conv_.channels(), chunk_) * conv_.taps(); }
  /// Its channel and its taps.
  Point feature_of(const Index& number) const;
  /// A factor that runs along its depth if `layout` does along `deep`, and else along `across`. Each comes with
  /// a number that every run divides.
  gpu::Factor lying(int64_t rows, int64_t depth, const Layout& layout, std::pair<int, int64_t> across,
                    std::pair<int, int64_t> deep) const;

  const Convolution& conv_;
  int64_t chunk_, weighted_;
  bool wants_maps_;
  const Context* context_;
};

}  // namespace cj::conv
