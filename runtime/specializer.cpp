#include "runtime/specializer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compiler/ir/builder.h"

namespace cj {

std::string choose_schedule(const Problem& problem, const Options& options) {
  return options.schedule.empty() ? problem.candidates(options.target, 1).front().schedule : options.schedule;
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

std::shared_ptr<const Kernel> specialize(const Problem& problem, const Options& options) {
  auto kernel = std::make_shared<Kernel>();
  kernel->problem = problem.canonical();
  kernel->schedule = choose_schedule(problem, options);
  const ir::Program program = lowered_program(problem, kernel->schedule, options.target);
  kernel->code = make_executable(program, options.backend, options.target);
  for (const ir::Stage& stage : program.stages) kernel->stages.push_back({stage.phase, stage.tasks});

  kernel->arguments = problem.arguments();
  for (int i = 0; Argument & argument : kernel->arguments) {
    if (!argument.is_tensor()) argument.shape = {ir::argument_bytes(program, i)};
    ++i;
  }
  const std::string packing =
      fmt::format("{} {} {} {}", CONVJIT_VERSION, kernel->problem, options.isa, kernel->schedule);
  kernel->packed_id = XXH3_64bits(packing.data(), packing.size());
  return kernel;
}

}  // namespace cj
