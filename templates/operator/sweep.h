// Loops over whole tensors that are written once for both kinds of target. A CPU's tasks take boxes that fit their
// caches, and a GPU's threads take vectors.
#pragma once

#include "compiler/target/target.h"
#include "templates/blocks/tensor.h"

namespace cj {

struct Region;

struct Sweep {
  using Body = std::function<void(Type, const Lanes&)>;
  using Term = std::function<Value(Type, const Lanes&)>;
  using Finish = std::function<void(Value, const Lanes&)>;

  Builder& builder;
  Target target;
  ir::Scalar scalar;  // of the arithmetic
  int64_t elements;   // in a box, or at most in a thread's vector

  static int64_t usual_elements(const Target& target) { return target.is_gpu() ? 4 : 1 << 12; }

  /// Covers a tensor with vectors along its fastest dimension.
  void map(const std::string& name, const Layout& layout, const Body& body) const;
  /// Covers it with regions, each of which has all of the dimension `whole`, if one is given.
  void regions(const std::string& name, const Layout& layout, std::optional<int> whole,
               const std::function<void(const Region&)>& body) const;
  /// Adds the terms, each evaluated once, along the dimensions in which `kept` is 1. A total may be of a wider type.
  void sum(const std::string& name, const Layout& layout, const Extents& kept, const Term& term,
           const Finish& finish) const;
  /// The same for the greatest term, or a NaN if there is one.
  void maximum(const std::string& name, const Layout& layout, const Extents& kept, const Term& term,
               const Finish& finish) const;
  /// Scratch for all tasks, whose dimensions lie in the same order as those of `model`.
  Tensor buffer(const std::string& name, const Layout& model, const Extents& extents) const;
};

/// What a CPU's task has at a time. On a GPU it is the whole tensor.
struct Region {
  using Prologue = std::function<void(Type, int along)>;
  using RunBody = std::function<void(Type, const std::vector<Lanes>&)>;

  const Sweep& sweep;
  const std::string& name;
  const Layout& layout;
  Box box;

  /// Ends before the next begins. Vectors run along the layout's fastest dimension, whatever the part.
  void each(const Box& part, const Sweep::Body& body) const;
  /// The same, a few neighbouring vectors at a time. `prologue` writes what all runs need.
  void each_run(const Box& part, const Prologue& prologue, const RunBody& body) const;
  Tensor buffer(const std::string& label, const Box& part) const;
  /// Has `fill` store all of the region of `output`, which has its layout. Only whole cache lines can be streamed, so
  /// rows that are not made of those go through a buffer. While that empties, what follows in `source` is fetched.
  void write(const Tensor& output, const Tensor& source, const std::function<void(const Tensor&)>& fill) const;
};

/// The same memory seen with these extents, repeated along the dimensions in which it has one element.
Tensor broadcast_to(Tensor tensor, const Extents& extents);
/// The extents of what a tensor repeats, after its rows may have been joined. They were `original`.
Extents distinct_extents(const Tensor& tensor, const Extents& original);
/// The box, with only index 0 along the dimensions in which `distinct` is 1.
Box distinct_part(Box box, const Extents& distinct);
/// Lengthens the rows of tensors with the same extents, as far as each row goes on into the next in all of them.
void join_rows(std::initializer_list<Tensor*> tensors);

}  // namespace cj
