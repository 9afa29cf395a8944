#include "compiler/llvm/writer.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace cj::llvm {

void Writer::append(std::string_view instruction) { functions_.append("  ").append(instruction) += '\n'; }

void Writer::start(const std::string& label) {
  block_ = label;
  functions_ += label + ":\n";
}

void Writer::protect_control_flow(Isa architecture) {
  const bool is_arm = architecture == Isa::aarch64;
  if (is_arm)
    attributes_ =
        R"( "branch-target-enforcement"="true" "sign-return-address"="non-leaf" "sign-return-address-key"="a_key")";
  std::vector<std::string> numbers;
  for (const char* flag : is_arm
                              ? std::vector{"branch-target-enforcement", "sign-return-address", "guarded-control-stack"}
                              : std::vector{"cf-protection-branch", "cf-protection-return"})
    global(fmt::format(R"({} = !{{i32 4, !"{}", i32 1}})", numbers.emplace_back(fmt::format("!{}", numbers.size())),
                       flag));
  global(fmt::format("!llvm.module.flags = !{{{}}}", fmt::join(numbers, ", ")));
}

void Writer::function(std::string_view header, const Body& body) {
  functions_ += fmt::format("\ndefine {}{} {{\n", header, attributes_);
  count_ = 0;
  start("entry");
  body();
  functions_ += "}\n";
}

Typed Writer::call(const std::string& result, const std::string& function, const std::vector<Typed>& arguments) {
  std::vector<std::string> types(arguments.size());
  std::ranges::transform(arguments, types.begin(), &Typed::type);
  global(fmt::format("declare {} @{}({})", result, function, fmt::join(types, ", ")));
  const std::string instruction = fmt::format("call {} @{}({})", result, function, fmt::join(arguments, ", "));
  if (result != "void") return value(result, "{}", instruction);
  append(instruction);
  return {};
}

void Writer::when(const Typed& condition, const Body& then, const Body& otherwise) {
  const std::string yes = fresh("then"), end = fresh("end"), no = otherwise ? fresh("else") : end;
  line("br {}, label %{}, label %{}", condition, yes, no);
  start(yes);
  then();
  line("br label %{}", end);
  if (otherwise) {
    start(no);
    otherwise();
    line("br label %{}", end);
  }
  start(end);
}

void Writer::return_if(const Typed& condition, const Typed& result) {
  const std::string yes = fresh("leave"), no = fresh("stay");
  line("br {}, label %{}, label %{}", condition, yes, no);
  start(yes);
  line("ret {}", result);
  start(no);
}

void Writer::repeat(const Typed& begin, const Typed& end, const std::function<void(const Typed&)>& body) {
  const std::string before = block_, head = fresh("loop"), latch = fresh("again"), after = fresh("done"),
                    next = fresh("%next");
  line("br label %{}", head);
  start(head);
  const Typed counter = value("i64", "phi i64 [{}, %{}], [{}, %{}]", begin.name, before, next, latch);
  body(counter);
  line("br label %{}", latch);
  start(latch);
  line("{} = add nsw {}, 1", next, counter);
  line("br {}, label %{}, label %{}", value("i1", "icmp ne i64 {}, {}", next, end.name), head, after);
  start(after);
}

std::string Writer::text() const { return fmt::format("{}\n{}", fmt::join(globals_, "\n"), functions_); }

Typed bytes_constant(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string text = "c\"";
  for (const unsigned char byte : bytes) {
    const bool is_plain = ' ' <= byte && byte <= '~' && byte != '"' && byte != '\\';
    is_plain ? text += static_cast<char>(byte) : text += {'\\', digits[byte / 16], digits[byte % 16]};
  }
  return {fmt::format("[{} x i8]", bytes.size()), text + '"'};
}

}  // namespace cj::llvm
