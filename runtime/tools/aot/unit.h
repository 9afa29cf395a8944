// One member of a generated library: the code of a problem or a model for each target, and the C functions that reach
// it.
#pragma once

#include "compiler/llvm/writer.h"
#include "runtime/options/options.h"
#include "templates/graph/lower/link.h"

namespace cj::aot {

struct Unit {
  struct Variant {
    Options options;
    std::string schedule, origin, note;  // as in its Scheduled
    std::vector<ir::Program> programs;   // a model has one for each distinct step
    std::uint64_t packed_id;
    bool is_stamped;
    std::vector<graph::Linked::Call> calls{};  // a model's, of those programs
  };

  std::shared_ptr<const Problem> problem;  // null for a model
  std::vector<std::string> names;          // of its lines, each after the library's
  int line = 0;                            // the first
  std::vector<Argument> arguments;         // with the most bytes that any target needs
  std::vector<Variant> variants;           // the preferred first
  std::string title;
  std::vector<graph::Array> literals;  // of a model: the arguments after its own

  bool is_for_gpu() const { return variants.front().options.target.is_gpu(); }
};

/// A C function of a unit.
struct Entry {
  std::string name;
  ir::Phase phase;
  std::vector<size_t> parameters;  // the numbers of the arguments that it takes
};
std::vector<Entry> entries_of(const Unit& unit, const std::string& name);

/// Defines the unit's functions, which end in `last_parameters`. They check their pointers, and hand them in an array
/// called %arguments to one function for each phase, which `body` writes.
void write_entries(llvm::Writer& out, const Unit& unit, std::string_view last_parameters,
                   const std::function<void(ir::Phase)>& body);

// Each is a module of LLVM's IR, in which all but the entries is internal.
std::string cpu_source(const Unit& unit);
std::string gpu_source(const Unit& unit, Isa processor);
/// Defines `const char* function(void)`, which names the target that this processor gets.
std::string target_query_source(const std::string& function, const std::vector<Options>& targets);

}  // namespace cj::aot
