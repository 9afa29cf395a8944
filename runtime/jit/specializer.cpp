#include "runtime/jit/specializer.h"

#include <chrono>
#include <cmath>
#include <set>

#include "compiler/ir/walk.h"
#include "runtime/host/log.h"
#include "runtime/jit/backends.h"
#include "runtime/jit/packed.h"
#include "runtime/jit/statistics.h"

namespace cj {
namespace {

void require_support(const Problem& problem, const Options& options) {
  if (problem.is_sparse() && options.target.is_gpu())
    fail(Fault::unsupported, "format=csr is not supported on a GPU; expand the tensor, or use a CPU back end");
  if (!options.math.empty())
    fail(Fault::invalid, "the option 'math' is for a model; a convolution has a key of that name");
}

std::span<const Record> records_of(const Problem& problem, const Options& options) {
  return options.records ? options.records->of(problem.canonical()) : std::span<const Record>();
}

/// The best whose code is within the limits. Estimates know nothing of those, and a solver may repeat a variant's code
/// hundreds of times, so each failure rules out that combination.
Scheduled best_that_builds(const Problem& problem, const Target& target, const passes::Observer& observe) {
  std::set<std::string> tried;
  std::exception_ptr first_error;
  for (size_t limit = 1;; limit *= 16) {
    const std::vector<Candidate> candidates = problem.candidates(target, limit);
    for (const Candidate& candidate : candidates) {
      if (!tried.emplace(variant_name(candidate.schedule)).second) continue;
      try {
        return {candidate.schedule, "model", nullptr, "",
                lowered_program(problem, candidate.schedule, target, observe)};
      } catch (const Error& error) {
        if (error.fault() != Fault::unsupported) throw;
        if (!first_error) first_error = std::current_exception();
      }
    }
    if (candidates.size() < limit) std::rethrow_exception(first_error);
  }
}

/// The best that reads one of the caller's packed forms, unless it is expected to be much slower than the default.
std::optional<std::string> sharing_schedule(const Problem& problem, const Options& options) {
  constexpr size_t most_tried = 48;
  const double most_slowdown = options.packed_schedule.empty() ? 1.25 : INFINITY;
  if (options.packed_ids.empty()) return std::nullopt;
  const auto shares = [&](const std::string& schedule) {
    return std::ranges::count(options.packed_ids, packed_id_of(problem.build(schedule, options.target))) > 0;
  };
  try {
    const std::vector<Candidate> candidates = problem.candidates(options.target, most_tried);
    for (const auto& [schedule, cycles] : candidates) {
      if (cycles > most_slowdown * candidates.front().cycles) break;
      if (shares(schedule)) return schedule;
    }
    if (!options.packed_schedule.empty() && shares(options.packed_schedule)) return options.packed_schedule;
  } catch (const Error& error) {
    // After one that is too large, those that follow are likely to be so as well. Another shape's may not suit this
    // one.
    if (error.fault() != Fault::unsupported && error.fault() != Fault::invalid) throw;
  }
  return std::nullopt;
}

bool rounds_to_tf32(const ir::Program& program) {
  bool rounds = false;
  for (const ir::Stage& stage : program.stages) {
    ir::walk(stage.body, [&](const ir::Statement& statement) {
      const auto* product = std::get_if<ir::MatrixProduct>(&statement.node);
      rounds |= product && program[product->a.first.buffer].scalar == ir::Scalar::f32;
    });
  }
  return rounds;
}

Kernel::Stage runtime_stage(const ir::Program& program, const ir::Stage& stage) {
  Kernel::Stage summary{stage.name, stage.phase, stage.tasks, {}, stage.is_sparse};
  for (const auto& [address, range] : stage.gates) {
    const ir::Buffer& buffer = program[address.buffer];
    summary.gates.push_back(
        {buffer.argument, buffer.byte_offset / ir::bytes_of(buffer.scalar) + address.offset.constant(), range});
  }
  return summary;
}

/// Moves the options on to the next back end, if they allow it and another may do better.
void give_way(Kernel& kernel, Options& options, const Error& error) {
  if (!options.may_fall_back || options.backend == Backend::interpreter || error.fault() == Fault::out_of_memory) throw;
  const Backend failed =
      std::exchange(options.backend, options.backend == Backend::x86 ? Backend::llvm : Backend::interpreter);
  statistics::count_fallback();
  kernel.note += fmt::format("{}{} gives way to {} for '{}': {}", kernel.note.empty() ? "" : "\n", name_of(failed),
                             name_of(options.backend), kernel.problem, error.what());
}

void generate_code(Kernel& kernel, const ir::Program& program, Options options) {
  const std::string label = fmt::format("{}  {}", options.isa, kernel.problem);
  if (options.backend == Backend::cuda) {
    kernel.module = std::make_unique<cuda::Module>(program, cuda::Device::numbered(options.device), options.isa, label);
  }
  while (!kernel.module && !kernel.code) {
    try {
      kernel.code = cpu_executable(program, options, label);
    } catch (const Error& error) {
      give_way(kernel, options, error);
    }
  }
  kernel.backend = name_of(options.backend);
  kernel.destination = options.destination();
  for (size_t i = 0; kernel.code && i < kernel.stages.size(); ++i)
    map_if_asked(kernel.code->code_of(i), kernel.stages[i].name, kernel.problem);
}

}  // namespace

std::string default_schedule(const Problem& problem, const Options& options) {
  require_support(problem, options);
  return best_that_builds(problem, options.target, {}).schedule;
}

ir::Program lowered_program(const Problem& problem, std::string_view schedule, const Target& target,
                            const passes::Observer& observe) {
  try {
    return passes::lower(problem.build(schedule, target), observe);
  } catch (const Overflow&) {
    fail(Fault::invalid, "the addresses in '{}' overflow 64 bits", problem.canonical());
  } catch (const Error& error) {
    fail(error.fault(), "schedule={}: {}", printable(schedule), error.what());
  }
}

Scheduled plan_for(const Problem& problem, const Options& options, const passes::Observer& observe) {
  require_support(problem, options);
  std::string note;
  const auto plan = [&](const std::string& schedule, const std::string& origin, const Record* record = nullptr) {
    return Scheduled{schedule, origin, record, note, lowered_program(problem, schedule, options.target, observe)};
  };
  if (!options.schedule.empty()) return plan(options.schedule, "option");
  for (const Record& record : records_of(problem, options)) {
    try {
      if (record.serves(problem, options)) return plan(record.tuned.schedule, "record " + record.place, &record);
    } catch (const Error& error) {
      if (note.empty())
        note = fmt::format("{}: skipped a record that no longer builds ({})", record.place, error.what());
    }
  }
  if (const std::optional<std::string> sharing = sharing_schedule(problem, options)) return plan(*sharing, "model");
  Scheduled best = best_that_builds(problem, options.target, observe);
  best.note = note;
  return best;
}

bool is_settled(const Scheduled& plan, const Problem& problem, const Options& options) {
  return plan.record && plan.record->untuned.schedule == default_schedule(problem, options);
}

PlannedKernel plan_kernel(const Problem& problem, const Options& options) {
  auto kernel = std::make_shared<Kernel>();
  auto [schedule, origin, record, note, program] = plan_for(problem, options);
  kernel->problem = problem.canonical();
  kernel->schedule = schedule;
  kernel->origin = origin;
  kernel->note = note;
  if (const auto others = records_of(problem, options); origin == "model" && note.empty() && !others.empty())
    kernel->note_on_hardware = others.front().note_on_hardware();
  kernel->threads = options.target.threads;
  kernel->packed_id = packed_id_of(program);
  kernel->is_stamped = is_stamped(program, options);
  kernel->rounds_to_tf32 = options.target.is_gpu() && rounds_to_tf32(program);
  kernel->arguments = problem.arguments();
  make_room(kernel->arguments, program, options);
  for (const ir::Stage& stage : program.stages) kernel->stages.push_back(runtime_stage(program, stage));
  return {kernel, std::move(program)};
}

std::shared_ptr<const Kernel> specialize(const Problem& problem, const Options& given) {
  const Options options = given.narrowed_to(problem.scalar());
  const auto start = std::chrono::steady_clock::now();
  const auto [kernel, program] = plan_kernel(problem, options);
  generate_code(*kernel, program, options);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (const std::string skipped = kernel->note + kernel->note_on_hardware; !skipped.empty()) log_if_asked(skipped);
  log_if_asked(fmt::format("compiled '{}' as {} ({}) in {:.2f} ms", kernel->problem, kernel->schedule, kernel->origin,
                           time.count()));
  statistics::count_compilation(*kernel, time.count() / 1e3);
  list_if_asked(kernel->problem, options.destination());
  return kernel;
}

}  // namespace cj
