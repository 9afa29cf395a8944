#pragma once

#include "compiler/target/target.h"
#include "templates/problem/layout.h"

namespace cj {

enum class Role {
  input,
  constant,  // an input that only the prepare stages read
  output,
  packed,
  scratch,
};

/// What the elements mean, where the runtime has to check them. The last three follow each other, as a CSR tensor.
enum class Content { numbers, probability, offsets, columns, values };

struct Argument {
  std::string name;
  Role role = Role::input;
  // `packed` and `scratch` are bytes. The schedule decides how many, and their shape then holds that number.
  ir::Scalar scalar = ir::Scalar::f32;
  std::vector<int64_t> shape;  // logical; columns and values have that of their tensor
  Layout layout;
  Content content = Content::numbers;
  int64_t index_bound = 0;  // of indices: those that mean something lie below it
  bool is_opaque = false;   // callers see only unaligned bytes
  int64_t opaque_bytes = 0;
  std::vector<int64_t> strides{};  // as cj_argument_strides gives them
  bool has_any_rank = false;       // `shape` and `strides` place its elements, and `layout` is only their span
  bool is_boolean = false;
  bool is_moved_as_words = false;  // its program sees each element as two of u32
  bool may_be_result = false;      // an input that may have the memory of an output that lies as it does

  bool is_tensor() const { return role != Role::packed && role != Role::scratch; }
  bool is_filter() const { return name == "w" || name == "dw"; }
  bool is_sparse() const { return content >= Content::offsets; }
  bool is_pattern() const { return content == Content::offsets || content == Content::columns; }
  /// The same for all parts of a sparse tensor.
  std::string tensor_name() const { return is_sparse() ? name.substr(0, name.find('.')) : name; }
  bool serves(ir::Phase phase) const {
    return !is_tensor() || (role == Role::constant) == (phase == ir::Phase::prepare);
  }
  int alignment() const { return !is_tensor() ? cache_line_bytes : is_opaque ? 1 : ir::bytes_of(scalar); }
  /// 0 where a pattern decides.
  size_t bytes() const {
    return !is_tensor() ? shape.front() : content > Content::offsets ? 0 : layout.span() * ir::bytes_of(scalar);
  }
};

/// The problem's `type`.
inline ir::Scalar element_type(const std::vector<Argument>& arguments) {
  return arguments[arguments.front().is_sparse() ? 2 : 0].scalar;
}

}  // namespace cj
