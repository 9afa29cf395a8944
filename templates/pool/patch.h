// The arithmetic of each kind of pooling, for one patch of vectors.
#pragma once

#include "templates/gpu/items.h"
#include "templates/pool/fold.h"
#include "templates/pool/pooling.h"

namespace cj::pool {

class PatchWriter {
 public:
  using Unrolls = std::function<bool(int d, bool toward_outputs)>;
  using Take = std::function<void(const Fold::Result&, const Lanes&)>;
  /// What the backward pass reads.
  struct Sources {
    Tensor dy;
    Tensor notes = {};  // for each window: its maximum's tap, or what scales its norm's gradient
    Tensor x = {};
  };

  /// Takes the task's scratch for boxes of at most `windows`.
  PatchWriter(const Pooling& pool, Builder& builder, Type type, int along, const Extents& windows, Unrolls unrolls);

  /// For a GPU, with lanes along the channels. The team shares each window of x.
  PatchWriter(const Pooling& pool, const gpu::Team& team, Type type, Unrolls unrolls);

  /// Comes before the patches of each box, on a CPU.
  void find_divisors(const Box& windows) const;

  void pool(const Tensor& x, const Box& windows, const Box& patch, const Take& take) const;
  /// Fills `sources.notes` for a patch of windows.
  void take_notes(const Tensor& x, const Sources& sources, const Box& patch) const;
  /// For a patch of inputs.
  void gather(const Sources& sources, const Box& windows, const Box& patch, const Take& take) const;

 private:
  using Results = std::vector<Fold::Result>;
  using Term = std::function<Value(const Lanes&, int64_t vector)>;

  Results fold(Fold::Combine combine, bool toward_outputs, const Box& patch, const Term& term) const;
  Walk share_of(Walk walk, int d) const;
  void merge_shares(const Fold& fold, const Results& results) const;
  Value read(const Tensor& tensor, const Lanes& lanes, double filler = 0) const;
  /// Of a divisor. For integers, which must divide exactly, it is the divisor itself, as is the constant scale.
  Value reciprocal(Type type, int d, const Index& window) const;
  Results norms(const Tensor& x, const Box& patch) const;
  Results sums_at_maxima(const Sources& sources, const Box& patch) const;
  double constant_scale() const;
  Value rounded(Value result, const Box& windows, const Point& window) const;
  bool has_varying_divisor(int d) const;
  Value over_varying_divisors(Value value, const Box& windows, const Point& window) const;

  const Pooling& pool_;
  Builder& builder_;
  Type type_;
  int along_;
  Unrolls unrolls_;
  AllBins bins_ = pool_.bins;
  const gpu::Team* team_ = nullptr;
  double scale_ = constant_scale();                       // of an average, from the axes whose divisor is constant
  std::array<std::optional<Address>, rank> reciprocals_;  // of the divisors along the others
};

}  // namespace cj::pool
