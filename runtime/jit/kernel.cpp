#include "runtime/jit/kernel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory_resource>

#include "runtime/host/executor.h"
#include "runtime/jit/checks.h"
#include "runtime/jit/model.h"
#include "runtime/jit/packed.h"
#include "runtime/jit/statistics.h"
#include "runtime/memory/scratch.h"

namespace cj {
namespace {

/// Keeps a task's exception from crossing the parallel-for, which may be C.
struct StageCall {
  const Executable& code;
  size_t stage;
  void* const* pointers;
  std::atomic_flag has_failed{};
  std::exception_ptr failure{};

  static void run_task(void* closure, int64_t task) {
    auto& call = *static_cast<StageCall*>(closure);
    try {
      call.code.run_task(call.stage, call.pointers, task);
    } catch (...) {
      if (!call.has_failed.test_and_set()) call.failure = std::current_exception();
    }
  }
};

void run_stage(const Kernel& kernel, size_t stage, void* const* pointers, const cj_execution* how) {
  const int64_t tasks = kernel.stages[stage].tasks;
  if (tasks == 1) return kernel.code->run_task(stage, pointers, 0);
  StageCall call{*kernel.code, stage, pointers};
  how && how->parallel_for ? how->parallel_for(how->context, tasks, StageCall::run_task, &call)
                           : run_in_parallel(kernel.threads, tasks, StageCall::run_task, &call);
  if (call.failure) std::rethrow_exception(call.failure);
}

/// Times the stages unless `seconds` is empty.
void run_stages(const Kernel& kernel, ir::Phase phase, std::span<void*> pointers, const cj_execution* how,
                std::span<double> seconds) {
  if (kernel.module)
    return kernel.module->run(phase, pointers, kernel.arguments.size() - 1, kernel.arguments.back().bytes(), how,
                              seconds);
  const auto holds = [&](const Kernel::Gate& gate) {
    return gate.range.contains(static_cast<const int64_t*>(pointers[gate.argument])[gate.element]);
  };
  for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
    if (kernel.stages[stage].phase != phase || !std::ranges::all_of(kernel.stages[stage].gates, holds)) continue;
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    run_stage(kernel, stage, pointers.data(), how);
    if (!seconds.empty()) seconds[stage] = std::chrono::duration<double>(Clock::now() - start).count();
  }
}

}  // namespace

size_t Kernel::index_of(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found != arguments.end()) return found - arguments.begin();
  std::vector<std::string_view> names;
  names.reserve(arguments.size());
  for (const Argument& argument : arguments) names.emplace_back(argument.name);
  fail(Fault::invalid, "the problem has no argument '{}'; {}", printable(name), suggestion(name, names));
}

size_t Kernel::bytes() const {
  return sizeof(Kernel) + problem.size() + schedule.size() + origin.size() + note.size() +
         arguments.size() * sizeof(Argument) + stages.size() * sizeof(Stage) + (code ? code->bytes() : module->bytes());
}

std::vector<size_t> Kernel::stages_of(ir::Phase phase) const {
  std::vector<size_t> numbers;
  for (size_t i = 0; i < stages.size(); ++i) {
    if (stages[i].phase == phase) numbers.push_back(i);
  }
  return numbers;
}

void Kernel::execute(ir::Phase phase, void* const* pointers, const cj_execution* how) const {
  if (std::ranges::count(stages, phase, &Stage::phase) == 0) return;
  if (!pointers) fail(Fault::invalid, "the array of arguments is null");
  std::array<std::byte, 512> room;  // enough for most calls to leave the heap alone
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  const size_t scratch = arguments.size() - 1;
  std::pmr::vector<void*> complete(arguments.size() + (model ? model->literals_for(phase).size() : 0), nullptr,
                                   &memory);
  std::copy_n(pointers, arguments.size(), complete.begin());
  const ModelParts::Uploads uploads =
      model ? model->place_literals(*this, phase, std::span(complete).subspan(arguments.size()), how)
            : ModelParts::Uploads();
  if (model && model->packed && phase == ir::Phase::run && !complete[scratch - 1] && packed().bytes() > 0)
    complete[scratch - 1] = model->packed->filled_by(*this, how);
  check_pointers(arguments, phase, complete.data(), device());
  if (code) check_contents(arguments, phase, pointers);

  void* const packed = is_stamped ? complete[scratch - 1] : nullptr;
  if (packed) {
    phase == ir::Phase::run ? require_stamp(packed, packed_id) : write_stamp(packed, 0);
    complete[scratch - 1] = static_cast<std::byte*>(packed) + stamp_bytes;
  }
  std::vector<double> seconds(statistics::is_on.load(std::memory_order_relaxed) ? stages.size() : 0, -1);
  const size_t missing = complete[scratch] ? 0 : arguments.back().bytes();
  const auto run_in = [&](Workspace& workspace) {
    if (workspace.device() != device())
      fail(Fault::invalid, "workspace '{}' is not on the kernel's device", workspace.name());
    workspace.in_scope([&] {
      complete[scratch] = workspace.allocate(missing);
      run_stages(*this, phase, complete, how, seconds);
    });
  };
  if (missing > 0 && how && how->workspace) {
    run_in(*how->workspace);
  } else if (missing > 0 && code) {
    run_in(*ThreadWorkspace());
  } else {
    run_stages(*this, phase, complete, how, seconds);
  }
  if (packed && phase == ir::Phase::prepare) write_stamp(packed, packed_id);
  if (!seconds.empty()) statistics::count_call(*this, phase, seconds);
}

}  // namespace cj
