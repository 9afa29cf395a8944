// The ahead-of-time generator: from a list of problems, or a model, to a C header and a static library.
#pragma once

#include "runtime/jit/model.h"
#include "runtime/tools/aot/unit.h"
#include "runtime/tools/lists/problem_list.h"

namespace cj::aot {

struct Targets {
  std::vector<Options> options;  // the preferred first
  Isa processor;                 // whose architecture the program that calls has
};
/// `options` may have `cpu` and `threads`, whose defaults here are the same on every host.
Targets parse_targets(const std::vector<std::string>& names, std::string_view options);

/// Gives each target the records of one processor, and its caches. `cpu` admits only those with its caches, and
/// `processor` only those of its name; either may be empty. Throws if several are left.
void adopt_records(Targets& targets, const std::shared_ptr<const Records>& records, std::string_view cpu,
                   std::string_view processor);

/// Empty if there is none.
std::string objection_to_library_name(std::string_view name);

struct Library {
  std::string header, archive;
  std::vector<Unit> units;
};
/// Errors begin with `source` and the line's number.
Library generate(const std::string& name, const std::vector<ListedProblem>& lines, std::string_view source,
                 const Targets& targets);
/// One function, `run`, with the weights in the library.
Library generate(const std::string& name, const Network& network, const std::vector<graph::Shape>& shapes,
                 const Targets& targets);

}  // namespace cj::aot
