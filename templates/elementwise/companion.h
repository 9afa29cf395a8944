// The operators that surround convolutions in a network. Each is one file, which reads its keys and writes its loops.
#pragma once

#include "templates/operator/problem.h"
#include "templates/operator/sweep.h"
#include "templates/problem/signature.h"

namespace cj::companions {

inline constexpr std::array<std::string_view, 2> passes{"forward", "backward"};

class Companion final : public Problem {
 public:
  using Writer = std::function<void(const Sweep&, const Operands&)>;

  /// `keys` are the operator's own in their canonical spelling, each after a space.
  Companion(Signature& signature, std::string_view name, std::string_view keys, double operations_per_element,
            Writer writer);
  /// For an operator whose tensors have any rank, and which so reads and spells its own keys.
  Companion(std::string canonical, std::vector<Argument> tensors, double operations, Writer writer);

  double operations() const override { return operations_; }
  Plans<Operands> plans(const Target& target, const Query& query) const override;

 private:
  double operations_;
  Writer writer_;
};

/// One of an operator's real parameters.
struct Parameter {
  /// It may not be negative.
  Parameter(const Signature& signature, std::string_view key, double fallback);

  double value;
  std::string spelling;  // after a space, or empty if the value is the default
};

/// Extents that are each 1 or the input's.
struct Broadcast {
  Broadcast(const Signature& signature, std::string_view key, const Extents& fallback);

  Extents extents;
  std::string spelling;
};

std::unique_ptr<const Problem> dropout(Words words);
std::unique_ptr<const Problem> l2norm(Words words);
std::unique_ptr<const Problem> lrn(Words words);
std::unique_ptr<const Problem> pad(Words words);
std::unique_ptr<const Problem> prelu(Words words);
std::unique_ptr<const Problem> reorder(Words words);

}  // namespace cj::companions
