#include "runtime/specializer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <chrono>
#include <cstdio>

#include "compiler/ir/builder.h"
#include "compiler/ir/walk.h"
#include "runtime/backends.h"

namespace cj {
namespace {

void log_if_asked(const Kernel& kernel, std::chrono::duration<double, std::milli> time) {
  const char* verbose = std::getenv("CONVJIT_VERBOSE");
  if (!verbose || std::string_view(verbose) != "1") return;
  (void)std::fprintf(stderr, "convjit: compiled '%s' as %s in %.2f ms\n", kernel.problem.c_str(),
                     kernel.schedule.c_str(), time.count());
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

}  // namespace

std::string choose_schedule(const Problem& problem, const Options& options) {
  if (const ir::Scalar scalar = problem.arguments().front().scalar;
      ir::is_half(scalar) && (options.backend == Backend::x86 || options.backend == Backend::llvm))
    fail(Fault::unsupported,
         "type={} is not supported on a CPU yet; use backend=cuda, an sm_ target or the interpreter",
         ir::name_of(scalar));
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

void make_room(std::vector<Argument>& arguments, const ir::Program& program) {
  for (int i = 0; Argument & argument : arguments) {
    const int64_t needed = round_up(ir::argument_bytes(program, i++), cache_line_bytes);
    if (!argument.is_tensor()) argument.shape = {std::max(needed, argument.shape.empty() ? 0 : argument.shape.front())};
  }
}

std::shared_ptr<const Kernel> specialize(const Problem& problem, const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  auto kernel = std::make_shared<Kernel>();
  kernel->problem = problem.canonical();
  kernel->schedule = choose_schedule(problem, options);
  const ir::Program program = lowered_program(problem, kernel->schedule, options.target);
  const std::string label = fmt::format("{}  {}", options.isa, kernel->problem);
  if (options.backend == Backend::cuda) {
    kernel->module = std::make_unique<cuda::Module>(program, cuda::Device::numbered(options.device),
                                                    options.target.gpu.generation, label);
  } else {
    kernel->code = cpu_executable(program, options, label);
  }
  for (const ir::Stage& stage : program.stages) kernel->stages.push_back({stage.phase, stage.tasks});

  kernel->rounds_to_tf32 = options.target.is_gpu() && rounds_to_tf32(program);
  kernel->arguments = problem.arguments();
  make_room(kernel->arguments, program);
  std::string packing = CONVJIT_VERSION;
  for (const ir::Buffer& buffer : program.buffers) {
    if (!buffer.format.empty()) packing += fmt::format("; {} {}", ir::name_of(buffer.scalar), buffer.format);
  }
  kernel->packed_id = XXH3_64bits(packing.data(), packing.size());
  log_if_asked(*kernel, std::chrono::steady_clock::now() - start);
  return kernel;
}

}  // namespace cj
