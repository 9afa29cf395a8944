// A gradient, one window at a time: some planes are cleared, and each window adds to its inputs there.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/pool/pooling.h"

namespace cj::pool {

class Scatter {
 public:
  static constexpr std::array knobs{Knob{"planes"}, Knob{"staged", 0, 1}};
  struct Choice {
    int64_t planes;  // that are cleared and filled together
    int64_t staged;
  };

  Scatter(const Pooling& pool, const Target& target, const Choice& choice);
  void build(const Tensors& tensors) const;

 protected:
  using AddWindows = std::function<void(const Tensor& sums, const Box& windows)>;

  ~Scatter() = default;
  /// It takes its scratch in the current task.
  virtual AddWindows open(const Tensors& tensors) const = 0;

  const char* objection_to_sums() const;
  /// Counts the clearing and the writing of the planes, and returns the tally of one window.
  Tally count_planes(const Tally& tally) const;
  /// From each position of a plane to the next, if that is always the same.
  static std::optional<int64_t> pitch(const Layout& layout);

  const Pooling& pool_;
  const Target& target_;
  Extents box_;

 private:
  Layout sums_layout() const;
  void clear(Tensor sums, Box box) const;

  bool is_staged_;
};

}  // namespace cj::pool
