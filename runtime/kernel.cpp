#include "runtime/kernel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>

#include "runtime/executor.h"
#include "runtime/scratch.h"

namespace cj {
namespace {

constexpr size_t most_arguments = 16;

bool is_used(const Argument& argument, ir::Phase phase) { return argument.bytes() > 0 && argument.serves(phase); }

void check_pointers(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (!is_used(argument, phase) || (argument.role == Role::scratch && !pointers[i])) continue;
    if (!pointers[i]) fail(Fault::invalid, "the argument '{}' is null", argument.name);
    const int alignment = argument.alignment();
    if (reinterpret_cast<std::uintptr_t>(pointers[i]) % alignment != 0) {
      fail(Fault::invalid, "the argument '{}' is not aligned to {} bytes", argument.name, alignment);
    }
    // Views may interleave, so only an equal start proves an overlap.
    for (size_t earlier = 0; earlier < i && argument.role > Role::constant; ++earlier) {
      const Argument& other = arguments[earlier];
      if (pointers[earlier] != pointers[i] || !is_used(other, phase)) continue;
      if (other.name == "residual" && argument.role == Role::output && other.layout == argument.layout) continue;
      fail(Fault::invalid, "the arguments '{}' and '{}' overlap", other.name, argument.name);
    }
  }
}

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
         arguments.size() * sizeof(Argument) + (code ? code->bytes() : module->bytes());
}

void Kernel::execute(ir::Phase phase, void* const* pointers, const cj_execution* how) const {
  if (std::ranges::count(stages, phase, &Stage::phase) == 0) return;
  if (!pointers) fail(Fault::invalid, "the array of arguments is null");
  check_pointers(arguments, phase, pointers);

  std::array<void*, most_arguments> complete{};
  std::copy_n(pointers, arguments.size(), complete.begin());
  if (module) return module->run(phase, std::span(complete).first(arguments.size()), arguments.back().bytes(), how);
  const cj_execution given = how ? *how : cj_execution{};
  void*& scratch = complete[arguments.size() - 1];
  std::optional<LentScratch> lent;
  if (!scratch && arguments.back().bytes() > 0) scratch = lent.emplace(arguments.back().bytes()).data();

  for (size_t stage = 0; stage < stages.size(); ++stage) {
    if (stages[stage].phase != phase) continue;
    if (stages[stage].tasks == 1) {
      code->run_task(stage, complete.data(), 0);
      continue;
    }
    StageCall call{*code, stage, complete.data()};
    (given.parallel_for ? given.parallel_for : run_in_parallel)(given.context, stages[stage].tasks, StageCall::run_task,
                                                                &call);
    if (call.failure) std::rethrow_exception(call.failure);
  }
}

}  // namespace cj
