// Pooling on vectors of channels or images. The backward pass gathers, so it writes each element once.
#pragma once

#include "templates/blocks/sink.h"
#include "templates/blocks/source.h"
#include "templates/pool/pooling.h"

namespace cj::pool {

class Tiled {
 public:
  static constexpr std::array knobs{Knob{"batched", 0, 1},  Knob{"lines", 1, 8}, Knob{"tile", 1, 8},
                                    Knob{"vectors", 1, 16}, Knob{"planes"},      Knob{"depth"},
                                    Knob{"rows"},           Knob{"columns"}};
  struct Choice {
    int64_t batched;               // vectors hold images, not channels
    int64_t lines, tile, vectors;  // rows, columns and vectors of a patch in registers
    int64_t planes;                // channels or images in a box
    int64_t depth, rows, columns;  // of the tensor that is written
  };

  /// The plain form has one lane, and neither unrolls nor stages.
  Tiled(const Pooling& pool, const Target& target, const Choice& choice, bool is_plain = false);

  static std::vector<Choice> propose(const Pooling& pool, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  void build(const Tensors& tensors) const;

 protected:
  bool stages(const Layout& layout) const { return !is_plain_ && !layout.is_contiguous(along_); }
  bool unrolls(int d, bool toward_outputs) const {
    const bool starts_at_strides =
        !toward_outputs || (d == dim::height ? choice_.lines : choice_.tile) % pool_.bins[d].axis.stride == 0;
    return !is_plain_ && d != dim::depth && pool_.bins[d].unrolls(toward_outputs) && starts_at_strides;
  }
  /// Short rows of uneven bins have code for each column, whose bins are then constants.
  bool unrolls_columns() const {
    const Bins& across = pool_.bins[dim::width];
    return !is_plain_ && pool_.is_backward && !has_first_sweep() && across.is_uneven &&
           box_[dim::width] == across.axis.input && box_[dim::width] * choice_.vectors <= 256;
  }
  /// Whether the backward pass first works out something for each window.
  bool has_first_sweep() const { return pool_.saved_x.has_value(); }

  const Pooling& pool_;
  const Target& target_;
  Choice choice_;
  bool is_plain_;
  int along_;
  Type type_;
  Extents box_, windows_, read_;  // the largest: what is written, the windows that bear on it, and their inputs
  Grid grid_;
};

}  // namespace cj::pool
