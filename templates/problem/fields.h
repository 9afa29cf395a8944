// The `key=value` syntax that problems, options and schedules share.
#pragma once

#include <optional>

#include "compiler/ir/ir.h"
#include "templates/problem/text.h"

namespace cj {

/// A key that the subject does not take, whatever its value.
struct ForeignKey : Error {
  ForeignKey(std::string_view key, const std::string& message)
      : Error(Fault::invalid, message), name_(std::string(key)) {}
  std::string_view key() const { return name_.what(); }

 private:
  std::runtime_error name_;  // as a string whose copy cannot throw
};

/// One `key=value`. Each reading of the value throws an error that quotes the field if it is malformed.
struct Field {
  std::string_view key, value;

  int64_t integer(int64_t least) const { return integer_in(value, least); }
  int64_t integer_in(std::string_view part, int64_t least) const;
  /// Integers joined by `x`.
  std::vector<int64_t> integers(int64_t least) const;
  /// Finite also when it is rounded to `scalar`.
  double finite_number(ir::Scalar scalar) const;
  bool flag() const;
  /// Whether it starts with a letter, as no number does.
  bool is_word() const { return value.front() >= 'A'; }
  /// The position of the value among `words`.
  size_t choice(Words words) const;

  [[noreturn]] void reject(std::string_view cause, Fault fault = Fault::invalid) const;
};

/// Fields whose keys are known and distinct. They point into the text that they came from.
class Fields {
 public:
  Fields(Words fields, Words known_keys);

  std::optional<Field> find(std::string_view key) const;
  Field require(std::string_view key) const;
  bool flag(std::string_view key) const;
  /// The first of `words` is the default.
  template <class Enum>
  Enum choice(std::string_view key, Words words) const {
    const std::optional<Field> field = find(key);
    return static_cast<Enum>(field ? field->choice(words) : 0);
  }
  /// Throws if the key is present.
  void forbid(std::string_view key, std::string_view cause) const;

 private:
  std::vector<Field> fields_;
};

}  // namespace cj
