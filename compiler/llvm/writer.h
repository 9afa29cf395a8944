// The text of an LLVM module, written from top to bottom.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "compiler/target/cpu.h"

namespace cj::llvm {

/// It prints as an operand does in most places: the type, then the name.
struct Typed {
  std::string type, name;
};

}  // namespace cj::llvm

template <>
struct fmt::formatter<cj::llvm::Typed> : formatter<string_view> {
  auto format(const cj::llvm::Typed& value, format_context& context) const {
    return fmt::format_to(context.out(), "{} {}", value.type, value.name);
  }
};

namespace cj::llvm {

inline Typed integer(std::int64_t number, const char* type = "i64") { return {type, std::to_string(number)}; }

class Writer {
 public:
  using Body = std::function<void()>;

  /// Before any function. The object then claims the architecture's protections of branches and returns, which a linker
  /// turns off for the whole program unless every object does.
  void protect_control_flow(Isa architecture);
  /// Outside any function.
  void global(std::string text) { globals_.insert(std::move(text)); }
  /// `header` stands between `define` and the brace. The body ends its last block.
  void function(std::string_view header, const Body& body);

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    append(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  /// An instruction that has a result.
  template <class... Arguments>
  Typed value(std::string type, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    Typed result{std::move(type), fresh("%t")};
    append(result.name + " = " + fmt::format(format, std::forward<Arguments>(arguments)...));
    return result;
  }
  Typed binary(const char* instruction, const Typed& a, const Typed& b) {
    return value(a.type, "{} {}, {}", instruction, a, b.name);
  }
  Typed select(const Typed& condition, const Typed& then, const Typed& otherwise) {
    return value(then.type, "select {}, {}, {}", condition, then, otherwise);
  }
  Typed cast(const char* instruction, const Typed& a, const std::string& type) {
    return value(type, "{} {} to {}", instruction, a, type);
  }
  /// Declares the function too.
  Typed call(const std::string& result, const std::string& function, const std::vector<Typed>& arguments);

  void when(const Typed& condition, const Body& then, const Body& otherwise = {});
  void return_if(const Typed& condition, const Typed& result);
  /// Runs for begin <= i < end, and at least once.
  void repeat(const Typed& begin, const Typed& end, const std::function<void(const Typed& i)>& body);

  std::string text() const;

 private:
  std::string fresh(std::string_view stem) { return fmt::format("{}{}", stem, count_++); }
  void append(std::string_view instruction);
  void start(const std::string& label);

  std::set<std::string> globals_;
  std::string functions_, block_;
  std::string attributes_;  // of every function
  int count_ = 0;
};

/// An array constant, with its type.
Typed bytes_constant(std::string_view bytes);

}  // namespace cj::llvm
