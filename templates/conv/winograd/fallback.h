// Plain sums for the patches that Winograd's method must leave alone: those of the direct variant's tiles that meet a
// suspect patch, summed into the task's scratch.
#pragma once

#include "templates/conv/variants/direct_tiles.h"
#include "templates/conv/winograd/patch_guard.h"

namespace cj::conv {

class Fallback : DirectTiles {
 public:
  /// Takes `block` filters at a time, which are all of them or a multiple of `vectors` vectors. Adds the stage that
  /// packs a constant filter. Another is packed only when and where it is needed.
  Fallback(const Site& site, const Patches& patches, const Pixels& box, int64_t vectors, int64_t block);

  struct Memory {
    Stager stager;
    Tensor sums;
  };
  /// In the current task.
  Memory allocate() const;

  /// `x` is what the stager returned for the box, whose channels are filters of the group.
  void compute(const Memory& memory, const PatchGuard& guard, const Tensor& x, const Index& group,
               const Box& box) const;

 private:
  const Site& site_;
  Patches patches_;
  int64_t block_;
  std::optional<Panels> panels_;
};

}  // namespace cj::conv
