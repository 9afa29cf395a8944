#include "runtime/tools/aot/unit.h"

#include <convjit/convjit.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace cj::aot {
namespace {

void pass_argument(llvm::Writer& out, const Argument& argument, size_t number) {
  out.line("store ptr %a{}, {}", number, out.value("ptr", "getelementptr ptr, ptr %arguments, i64 {}", number));
  if (argument.bytes() == 0) return;
  const llvm::Typed invalid = llvm::integer(CJ_INVALID, "i32"),
                    address = out.value("i64", "ptrtoint ptr %a{} to i64", number);
  out.return_if(out.value("i1", "icmp eq {}, 0", address), invalid);
  out.return_if(out.value("i1", "icmp ne {}, 0", out.value("i64", "urem {}, {}", address, argument.alignment())),
                invalid);
}

}  // namespace

std::vector<Entry> entries_of(const Unit& unit, const std::string& name) {
  std::vector<Entry> entries{{name, ir::Phase::run}};
  if (std::ranges::count(unit.arguments, Role::packed, &Argument::role) > 0)
    entries.insert(entries.begin(), {name + "_prepare", ir::Phase::prepare});
  for (Entry& entry : entries) {
    for (size_t i = 0; i < unit.arguments.size(); ++i) {
      if (unit.arguments[i].serves(entry.phase)) entry.parameters.push_back(i);
    }
  }
  return entries;
}

void write_entries(llvm::Writer& out, const Unit& unit, std::string_view last_parameters,
                   const std::function<void(ir::Phase)>& body) {
  const auto phase_function = [&](const Entry& entry) {
    return fmt::format("i32 @phase.{}(ptr %arguments, {})", static_cast<int>(entry.phase), last_parameters);
  };
  for (const Entry& entry : entries_of(unit, ""))
    out.function(fmt::format("internal {} uwtable", phase_function(entry)), [&] { body(entry.phase); });

  for (size_t i = 0; i < unit.literals.size(); ++i)
    out.global(
        fmt::format("@literal.{} = private constant {}, align 64", i, llvm::bytes_constant(unit.literals[i].bytes())));

  for (const std::string& name : unit.names) {
    for (const Entry& entry : entries_of(unit, name)) {
      const std::string header = fmt::format("i32 @{}(ptr %a{}, {}) uwtable", entry.name,
                                             fmt::join(entry.parameters, ", ptr %a"), last_parameters);
      out.function(header, [&] {
        out.line("%arguments = alloca [{} x ptr]", unit.arguments.size() + unit.literals.size());
        for (size_t i = 0; i < std::min<size_t>(unit.literals.size(), entry.phase == ir::Phase::run ? 1 : SIZE_MAX);
             ++i)
          out.line("store ptr @literal.{}, {}", i,
                   out.value("ptr", "getelementptr ptr, ptr %arguments, i64 {}", unit.arguments.size() + i));
        for (const size_t number : entry.parameters) pass_argument(out, unit.arguments[number], number);
        out.line("ret {}", out.value("i32", "call {}", phase_function(entry)));
      });
    }
  }
}

}  // namespace cj::aot
