#include <set>

#include "compiler/cuda/architecture.h"
#include "compiler/cuda/nvrtc.h"
#include "compiler/cuda/source.h"
#include "compiler/ir/print.h"
#include "compiler/llvm/llvm.h"
#include "compiler/llvm/source.h"
#include "compiler/x86/x86.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/outline.h"
#include "runtime/tools/cli/report.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/operators.h"

namespace cj::cli {
namespace {

/// For the hardware if it is there, and else for typical hardware of that `isa`.
Options options_of(const Request& request) {
  try {
    return parse_options(request.options);
  } catch (const Error& error) {
    if (error.fault() == Fault::invalid) throw;
    return parse_options_offline(request.options);
  }
}

/// After a comment for each function, on what it takes.
std::string ptx_of(const cuda::Source& source, const Gpu& gpu, Json& report) {
  const cuda::Binary binary = cuda::compile(source.text, cuda::isa_of(gpu));
  std::string text;
  report["functions"] = Json::array();
  for (const cuda::Launch& launch : source.launches) {
    for (const std::string& name : std::set{launch.function, launch.narrow_function}) {
      const auto [registers, stack_bytes, spilled_bytes] = cuda::resources_of(binary, name);
      const double occupancy =
          static_cast<double>(gpu.resident_tasks(launch.threads, registers, launch.shared_bytes) * launch.threads) /
          static_cast<double>(gpu.threads);
      report["functions"].push_back({{"name", name},
                                     {"blocks", launch.tasks},
                                     {"threads", launch.threads},
                                     {"registers", registers},
                                     {"stack_bytes", stack_bytes},
                                     {"spilled_bytes", spilled_bytes},
                                     {"shared_bytes", launch.shared_bytes},
                                     {"occupancy", occupancy}});
      text += fmt::format(
          "// {}: {} blocks of {} threads, {} registers, {} bytes of stack, {} spilled, {} shared, {:.0f}% occupancy\n",
          name, launch.tasks, launch.threads, registers, stack_bytes, spilled_bytes, launch.shared_bytes,
          100 * occupancy);
    }
  }
  return text + binary.ptx;
}

std::string assembly_of(const ir::Program& program, const Options& options) {
  if (options.backend == Backend::llvm || !is_avx(options.cpu_isa))
    return llvm::compile(llvm::write_source(program, options.cpu_isa), options.cpu_isa, llvm::Form::assembly);
  std::string text;
  for (size_t i = 0; i < program.stages.size(); ++i) {
    text += fmt::format("{}:\n{}", llvm::function_name(program, i),
                        llvm::disassemble(x86::compile(program, program.stages[i], options.target)));
  }
  return text;
}

std::string code_of(const std::string& form, const ir::Program& program, const Options& options, Json& report) {
  const bool is_for_gpu = form == "cuda" || form == "ptx";
  if (is_for_gpu != options.target.is_gpu())
    fail(Fault::invalid, "--as {} {}", form, is_for_gpu ? "needs --backend cuda" : "is for a CPU; try --as ptx");
  if (form == "llvm") return llvm::write_source(program, options.cpu_isa);
  if (form == "asm") return assembly_of(program, options);
  const cuda::Source source = cuda::write_source(program);
  return form == "cuda" ? source.text : ptx_of(source, options.target.gpu, report);
}

/// As comments, so that the first line alone is the schedule.
std::string reasons_for(const Scheduled& plan, const Problem& problem, const Options& options, Json& report) {
  constexpr size_t shown = 6;
  std::string text =
      options.schedule.empty() ? "# by the cost model, with no record that serves these options\n" : "# as given\n";
  if (const Record* record = plan.record) {
    report["record"] = Json::parse(record->spell());
    text = fmt::format("# by the record at {}: {:.1f} us, {} {} candidates\n", without_controls(record->place),
                       record->tuned.seconds * 1e6,
                       record->has_gained()
                           ? fmt::format("{:.2f} times as fast as the default, and the best of", record->speedup())
                           : "the default, which held its own among",
                       record->candidates);
  }
  text += "# the cost model's best, with their estimates in cycles:\n";
  for (const auto& [schedule, cycles] : problem.candidates(options.target, shown)) {
    report["candidates"].push_back({{"schedule", schedule}, {"estimated_cycles", cycles}});
    text += fmt::format("# {:12.0f}  {}\n", cycles, schedule);
  }
  return text;
}

int show_model(const Request& request) {
  const Options options = with_records(options_of(request), request);
  const OpenModel model(request);
  const auto [kernel, parts, steps, calls] = model.network().plan(model.shapes, options);
  print_note(kernel->note);
  Json report{{"problem", kernel->problem}};
  const bool shows_layers = request.form == "schedule" || request.form == "plan" || request.form == "dot";
  std::string text = shows_layers ? spell_layers(*parts, request.form == "dot") : "";
  for (size_t i = 0; !shows_layers && i < steps.size(); ++i) {
    const auto& [step, program] = steps[i];
    text +=
        fmt::format("{} {}\n{}\n", request.form == "llvm" ? ';' : '#', step->problem,
                    request.form == "ir" ? ir::to_string(program) : code_of(request.form, program, options, report));
  }
  report[request.form] = text;
  request.json ? print_json(report) : fmt::print("{}", text);
  return 0;
}

}  // namespace

int show(const Request& request) {
  if (names_model(request)) return show_model(request);
  if (request.form == "dot") fail(Fault::invalid, "--as dot applies only to a model");
  const std::unique_ptr<const Problem> problem = parse_problem(with_keys(request.subject, ""));
  const Options options = with_records(options_of(request), request);
  std::string passes;
  const Scheduled plan = plan_for(*problem, options, [&](std::string_view pass, const ir::Program& result) {
    if (request.every_pass) passes += fmt::format("# after {}\n{}\n", pass, ir::to_string(result));
  });
  print_note(plan.note);
  const ir::Program& program = plan.program;

  Json report{{"problem", problem->canonical()}, {"schedule", plan.schedule}, {"origin", plan.origin}};
  std::string text =
      plan.schedule + '\n' + (request.form == "schedule" ? reasons_for(plan, *problem, options, report) : "");
  if (request.form == "ir" || request.every_pass)
    report["ir"] = text = request.every_pass ? passes : ir::to_string(program);
  if (request.form == "plan") {
    report["plan"] = outline_of(*problem, plan.schedule, options.target);
    text = passes + as_tree(report["plan"]);
  } else if (request.form != "schedule" && request.form != "ir") {
    const std::string code = code_of(request.form, program, options, report);
    report[request.form] = code;
    text = passes + code;
  }
  request.json ? print_json(report) : fmt::print("{}", text);
  return 0;
}

}  // namespace cj::cli
