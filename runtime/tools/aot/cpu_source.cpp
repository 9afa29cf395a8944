// A unit for CPUs: its stages, the choice among its targets, and the loop over tasks.
#include <convjit/convjit.h>
#include <fmt/ranges.h>

#include "compiler/llvm/source.h"
#include "compiler/x86/x86.h"
#include "runtime/jit/packed.h"
#include "runtime/tools/aot/detection.h"
#include "runtime/tools/aot/unit.h"

namespace cj::aot {
namespace {

using llvm::integer;
using llvm::Typed;
using llvm::Writer;

// The names that are not the user's hold a dot, which no C identifier does.
void write_task_runner(Writer& out) {
  out.function("internal void @run.task(ptr %closure, i64 %task) uwtable", [&] {
    out.line("%both = load {{ptr, ptr}}, ptr %closure");
    out.line("%code = extractvalue {{ptr, ptr}} %both, 0");
    out.line("%arguments = extractvalue {{ptr, ptr}} %both, 1");
    out.line("call void %code(ptr %arguments, i64 %task)");
    out.line("ret void");
  });
}

void run_stage(Writer& out, const std::string& code, int64_t tasks, const Typed& closure) {
  const auto in_turn = [&] {
    out.repeat(integer(0), integer(tasks),
               [&](const Typed& task) { out.line("call void @{}(ptr %arguments, {})", code, task); });
  };
  if (tasks == 1) return in_turn();
  out.when(out.value("i1", "icmp eq ptr %parallel_for, null"), in_turn, [&] {
    out.line("store {}, {}",
             out.value("{ptr, ptr}", "insertvalue {{ptr, ptr}} {{ptr @{}, ptr null}}, ptr %arguments, 1", code),
             closure);
    out.line("call void %parallel_for(ptr %context, i64 {}, ptr @run.task, {})", tasks, closure);
  });
}

/// A target's part of a name in the source.
std::string label_of(const Options& target) {
  std::string label = target.isa;
  std::ranges::replace(label, '+', '.');
  return label;
}

/// Profilers show this name.
std::string stage_name(const Unit& unit, const Unit::Variant& variant, size_t program, size_t stage) {
  return fmt::format("{}.{}.{}{}", unit.names.front(), label_of(variant.options),
                     unit.problem ? "" : fmt::format("{}.", program),
                     llvm::function_name(variant.programs[program], stage));
}

/// Writes or checks the stamp, and moves the argument past it.
void pass_stamp(Writer& out, const Unit& unit, const Unit::Variant& variant, ir::Phase phase) {
  const Typed slot = out.value("ptr", "getelementptr ptr, ptr %arguments, i64 {}", unit.arguments.size() - 2);
  const Typed packed = out.value("ptr", "load ptr, {}", slot);
  const auto id = static_cast<int64_t>(variant.packed_id);
  if (phase == ir::Phase::prepare) {
    out.line("store {}, {}", integer(id), packed);
  } else {
    out.return_if(out.value("i1", "icmp ne {}, {}", out.value("i64", "load i64, {}", packed), id),
                  integer(CJ_INVALID, "i32"));
  }
  out.line("store {}, {}", out.value("ptr", "getelementptr i8, {}, i64 {}", packed, stamp_bytes), slot);
}

void write_stages(Writer& out, const Unit& unit, const Unit::Variant& variant, size_t number) {
  const ir::Program& program = variant.programs[number];
  for (size_t i = 0; i < program.stages.size(); ++i) {
    const ir::Stage& stage = program.stages[i];
    const std::string name = stage_name(unit, variant, number, i);
    if (variant.options.backend == Backend::llvm) {
      llvm::write_stage(out, program, stage, variant.options.cpu_isa, "internal ", name);
      continue;
    }
    // A function's prologue may be any bytes, and these are all of it.
    out.function(fmt::format("internal void @{}(ptr %arguments, i64 %task) naked nounwind align 64 prologue {}", name,
                             llvm::bytes_constant(x86::compile(program, stage, variant.options.target))),
                 [&] { out.line("unreachable"); });
  }
}

std::string phase_name(const Unit::Variant& variant, size_t program, ir::Phase phase) {
  return fmt::format("@stages.{}.{}.{}", label_of(variant.options), program, static_cast<int>(phase));
}

/// Defines a function for each phase, which runs a program's stages in turn.
void write_phases(Writer& out, const Unit& unit, const Unit::Variant& variant, size_t number) {
  const std::vector<ir::Stage>& stages = variant.programs[number].stages;
  for (const ir::Phase phase : {ir::Phase::prepare, ir::Phase::run}) {
    out.function(fmt::format("internal void {}(ptr %arguments, ptr %parallel_for, ptr %context) uwtable",
                             phase_name(variant, number, phase)),
                 [&] {
                   const Typed closure = out.value("ptr", "alloca {{ptr, ptr}}");
                   for (size_t i = 0; i < stages.size(); ++i) {
                     if (stages[i].phase == phase)
                       run_stage(out, stage_name(unit, variant, number, i), stages[i].tasks, closure);
                   }
                   out.line("ret void");
                 });
  }
}

size_t most_homes(const Unit& unit) {
  size_t most = 1;
  for (const Unit::Variant& variant : unit.variants) {
    for (const graph::Linked::Call& call : variant.calls) most = std::max(most, call.homes.size());
  }
  return most;
}

/// A model's calls are a table, since a layer on strips has many. `own` has room for the arguments of any.
void run_calls(Writer& out, const Unit& unit, const Unit::Variant& variant, ir::Phase phase, const Typed& own) {
  const size_t width = most_homes(unit);
  const std::string homes_type = fmt::format("[{} x {{i64, i64}}]", width),
                    row_type = fmt::format("{{ptr, {}}}", homes_type);
  std::vector<std::string> rows;
  for (graph::Linked::Call call : variant.calls) {
    if (call.as != phase) continue;
    call.homes.resize(width);
    std::vector<std::string> homes;
    homes.reserve(width);
    for (const auto& [argument, offset] : call.homes)
      homes.push_back(fmt::format("{{i64, i64}} {{i64 {}, i64 {}}}", argument, offset));
    rows.push_back(fmt::format("{} {{ptr {}, {} [{}]}}", row_type, phase_name(variant, call.step, call.phase),
                               homes_type, fmt::join(homes, ", ")));
  }
  if (rows.empty()) return;
  const std::string table = fmt::format("@calls.{}.{}", label_of(variant.options), static_cast<int>(phase));
  out.global(fmt::format("{} = private constant [{} x {}] [{}]", table, rows.size(), row_type, fmt::join(rows, ", ")));
  out.repeat(integer(0), integer(std::ssize(rows)), [&](const Typed& call) {
    const Typed row = out.value("ptr", "getelementptr {}, ptr {}, {}", row_type, table, call);
    out.repeat(integer(0), integer(static_cast<int64_t>(width)), [&](const Typed& i) {
      const auto field = [&](int number) {
        return out.value("i64", "load i64, {}",
                         out.value("ptr", "getelementptr {}, {}, i64 0, i32 1, {}, i32 {}", row_type, row, i, number));
      };
      const Typed start =
          out.value("ptr", "load ptr, {}", out.value("ptr", "getelementptr ptr, ptr %arguments, {}", field(0)));
      const Typed place = out.value("ptr", "getelementptr i8, {}, {}", start, field(1));
      out.line("store {}, {}", place, out.value("ptr", "getelementptr ptr, {}, {}", own, i));
    });
    out.line("call void {}({}, ptr %parallel_for, ptr %context)", out.value("ptr", "load ptr, {}", row).name, own);
  });
}

}  // namespace

std::string cpu_source(const Unit& unit) {
  Writer out;
  const Options& first = unit.variants.front().options;
  out.protect_control_flow(first.cpu_isa);
  write_detection(out, first);
  if (first.target.threads > 1) write_task_runner(out);
  for (const Unit::Variant& variant : unit.variants) {
    for (size_t i = 0; i < variant.programs.size(); ++i) {
      write_stages(out, unit, variant, i);
      write_phases(out, unit, variant, i);
    }
  }
  write_entries(out, unit, "ptr %parallel_for, ptr %context", [&](ir::Phase phase) {
    const Typed own = out.value("ptr", "alloca [{} x ptr]", most_homes(unit));
    for (const Unit::Variant& variant : unit.variants) {
      const Typed is_chosen = runs(out, variant.options);
      out.when(is_chosen, [&] {
        if (variant.is_stamped) pass_stamp(out, unit, variant, phase);
        unit.problem
            ? out.line("call void {}(ptr %arguments, ptr %parallel_for, ptr %context)", phase_name(variant, 0, phase))
            : run_calls(out, unit, variant, phase, own);
      });
      out.return_if(is_chosen, integer(CJ_SUCCESS, "i32"));
    }
    out.line("ret {}", integer(CJ_UNSUPPORTED, "i32"));
  });
  return out.text();
}

std::string target_query_source(const std::string& function, const std::vector<Options>& targets) {
  Writer out;
  out.protect_control_flow(targets.front().cpu_isa);
  write_detection(out, targets.front());
  out.function(fmt::format("ptr @{}() nounwind", function), [&] {
    for (const Options& target : targets) {
      out.global(
          fmt::format("@name.{} = private constant {}", label_of(target), llvm::bytes_constant(target.isa + '\0')));
      out.return_if(runs(out, target), {"ptr", "@name." + label_of(target)});
    }
    out.line("ret ptr null");
  });
  return out.text();
}

}  // namespace cj::aot
