#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/target/cpu.h"

namespace cj {

enum class Backend { x86, interpreter, cuda, llvm };
std::string_view name_of(Backend backend);

class Records;
struct Field;

/// How to compile, with every default resolved.
struct Options {
  Backend backend = Backend::x86;
  std::string isa;             // with its extensions
  bool may_fall_back = false;  // to the next back end, if one cannot compile
  Isa cpu_isa = Isa::none;
  std::string cpu;  // whose caches the target has; empty for the host's
  int device = 0;
  Target target;
  std::string processor;                   // the name of the CPU or GPU, by which records know it
  std::string schedule;                    // empty for a record's, or else the cost model's
  std::vector<std::uint64_t> packed_ids;   // of the forms in which the caller has the filter already
  std::string packed_schedule;             // if given, it reads that form, and the form is kept even if that is slow
  std::string_view math;                   // of a model's convolutions, or empty for the default
  std::shared_ptr<const Records> records;  // may be null

  /// Without the extensions that have no multiplier for this type, and so cannot change a kernel.
  Options narrowed_to(ir::Scalar stored) const;
  /// With no schedule: where the code is to run.
  std::string destination() const;
  std::string canonical() const;
};

Options parse_options(std::string_view text, const Cpu& processor = host());
/// For code that will not run, and so needs neither a GPU nor the instructions.
Options parse_options_offline(std::string_view text);

/// From a name such as `avx512+vnni`.
std::pair<Isa, Extensions> parse_isa(const Field& field);
/// Throws if it is not one of the known.
const Cpu& cpu_named(std::string_view name);

}  // namespace cj
