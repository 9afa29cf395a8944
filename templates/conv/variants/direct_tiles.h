// The register tiles of the direct variant, over one box. The caller has staged the inputs, and takes the sums.
#pragma once

#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/variants/direct.h"

namespace cj::conv {

class DirectTiles : public Direct {
 public:
  explicit DirectTiles(const Direct& plan) : Direct(plan) {}

  /// One chunk of one panel, over one box.
  struct Pass {
    Tensor x, w;
    Address next_part;
    Index panel;  // within the box
    Span channels;
    Box box;
    std::function<void(const std::vector<Sum>&)> put;
    /// Decides at run time whether a tile is computed. Without it, all are.
    std::function<void(const Box& tile, const Builder::Body& compute)> if_wanted;
  };
  void sweep(const Pass& pass) const;

 private:
  void compute_tile(const Pass& pass, const Box& tile) const;
  std::vector<Lookahead> lookaheads(const Pass& pass, const Box& tile, const Index& tap) const;
  Lookahead next_inputs(const Pass& pass, const Box& tile) const;
};

}  // namespace cj::conv
