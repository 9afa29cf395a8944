// The keys that all operators share, and the arguments that they describe.
#pragma once

#include "templates/problem/argument.h"

namespace cj {

/// The arguments that a prologue may read beside x.
inline constexpr std::array<std::string_view, 4> prologue_operands{"x1", "x2", "x3", "x4"};

class Signature {
 public:
  enum class Types { real, also_8_bit };

  /// `words` follow the operator's name, and must outlive this. The tensors in `open_to_csr` may be sparse.
  Signature(Words words, Words own_keys, Words passes, Words open_to_csr = {}, Types types = Types::real);

  const Fields fields;
  const size_t pass;
  const ir::Scalar scalar;
  const double accumulate;
  int axes = 0;
  Extents input{};

  /// The next argument, laid out as its keys say.
  Layout add_tensor(std::string_view name, Role role, const Extents& extents) {
    return add_tensor(name, role, extents, scalar);
  }
  Layout add_tensor(std::string_view name, Role role, const Extents& extents, ir::Scalar type);
  /// An input that is seen with the shape of x. Its own extent is 1 where a stride of 0 repeats it.
  Layout add_repeated(std::string_view name);
  /// One element for each channel.
  void add_vector(std::string_view name, Role role, int64_t channels, ir::Scalar type);
  /// Row-major, whatever the keys say.
  void add_dense(std::string_view name, Role role, const Extents& extents);
  void add_number(std::string_view name, Role role, ir::Scalar type, Content content = Content::numbers);
  void add(Argument argument) { arguments_.push_back(std::move(argument)); }
  /// The dense layout that the key `layout` names, which the canonical spelling then keeps.
  Layout keep_common_layout(const Extents& extents);

  /// Adds `nonzeros`, `packed` and `scratch`, and rejects the keys of absent arguments.
  std::vector<Argument> finish();
  /// The canonical spelling, given the operator's own keys, each after a space.
  std::string spell(std::string_view name, std::string_view geometry, std::string_view rest) const;

 private:
  Layout add_sparse(const Field& format, std::string_view name, Role role, const Extents& extents);

  Words passes_, open_to_csr_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<LayoutKeys, Layout>> layouts_;
};

}  // namespace cj
