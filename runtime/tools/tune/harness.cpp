#include "runtime/tools/tune/harness.h"

#include <cmath>

#include "compiler/ir/print.h"
#include "runtime/host/disk_cache.h"
#include "runtime/host/processors.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/measure/timing.h"
#include "runtime/tools/tune/waiting.h"

namespace cj::tune {
namespace {

constexpr size_t period = 65521;  // a prime; drawing every number would take longer than the timing
constexpr double most_reference_operations = 1e8;
constexpr size_t most_packed_bytes = size_t{512} << 20;
constexpr double sample_seconds = 3e-4;
constexpr double most_waiting_share = 0.05,
                 waking_seconds = 3e-4;  // to wake a thread takes less, and to preempt it more

}  // namespace

Harness::Harness(std::unique_ptr<const Problem> problem, const Options& options, double network_bytes, Compile compile)
    : problem_(std::move(problem)),
      options_(options),
      compile_(std::move(compile)),
      tensors_(measure::random_tensors(*problem_, 1, period)),
      trial_(std::make_unique<measure::Trial>(kernel_for(options.schedule), tensors_)),
      flusher_(*kernel_for(options.schedule), options.target, network_bytes) {
  tensors_ = trial_->read_all();
  trial_->run();
  const Kernel& kernel = *kernel_for(options.schedule);
  if (problem_->operations() <= most_reference_operations) {
    expected_ = measure::reference(*problem_, tensors_);
    if (!measure::compare(kernel, *trial_, expected_).passes())
      fail(Fault::internal, "the default schedule, {}, gives a wrong result", options.schedule);
    return;
  }
  // The reference would take the whole budget. The default keeps within 40% of the bound, which leaves the rest.
  tolerance_ = 0.6;
  for (const Argument& argument : kernel.arguments) {
    if (argument.role == Role::output && argument.name != "nonzeros")
      expected_[argument.name] = {trial_->read(argument.name)};
  }
  expects_tf32_ = kernel.rounds_to_tf32;
}

const std::shared_ptr<const Kernel>& Harness::kernel_for(const std::string& schedule) {
  if (const auto found = kernels_.find(schedule); found != kernels_.end()) return found->second;
  Options options = options_;
  options.schedule = schedule;
  return kernels_.emplace(schedule, compile_(*problem_, options)).first->second;
}

std::string Harness::fingerprint(const std::string& schedule) const {
  return digest(ir::to_string(lowered_program(*problem_, schedule, options_.target)));
}

bool Harness::is_right(const std::string& schedule) {
  // In memory of its own, where nothing is left of another schedule's result.
  const std::shared_ptr<const Kernel>& kernel = kernel_for(schedule);
  const auto is_right_at = [&](measure::GuardedMemory::Side side) {
    const measure::Trial trial(kernel, tensors_, side);
    trial.run();
    const measure::Verdict verdict = measure::compare(*kernel, trial, expected_);
    return measure::keeps_gaps(*kernel, trial) &&
           verdict.error <= tolerance_ * (expects_tf32_ ? measure::error_bound(ir::Scalar::f16) : verdict.bound);
  };
  // A GPU runs other code on tensors that are aligned.
  using enum measure::GuardedMemory::Side;
  return is_right_at(end) && (!kernel->module || is_right_at(start));
}

std::vector<void*> Harness::bind(const std::string& schedule) {
  const Kernel& kernel = *kernel_for(schedule);
  std::vector<void*> pointers = trial_->pointers();
  if (const size_t bytes = kernel.arguments.back().bytes(); bytes > scratch_bytes_)
    scratch_ = memory_for(kernel, scratch_bytes_ = bytes);
  pointers.back() = scratch_.get();
  if (const size_t packed = pointers.size() - 2; kernel.arguments[packed].role == Role::packed) {
    const bool is_new = !packed_.contains(kernel.packed_id);
    const size_t bytes = kernel.arguments[packed].bytes();
    packed_bytes_ += is_new ? bytes : 0;
    if (is_new && packed_bytes_ > most_packed_bytes) {
      packed_.clear();
      packed_bytes_ = bytes;
    }
    if (is_new) packed_.emplace(kernel.packed_id, memory_for(kernel, bytes));
    pointers[packed] = packed_.at(kernel.packed_id).get();
    if (is_new) kernel.execute(ir::Phase::prepare, pointers.data());
  }
  if (have_run_.insert(schedule).second) kernel.execute(ir::Phase::run, pointers.data());
  return pointers;
}

std::optional<double> Harness::seconds(const std::string& schedule, Warmth warmth) {
  const Kernel& kernel = *kernel_for(schedule);
  const std::vector<void*> pointers = bind(schedule);
  const cj_execution without_waiting{sizeof(cj_execution)};
  const std::function<void()> run = [&] { kernel.execute(ir::Phase::run, pointers.data(), &without_waiting); };
  const WaitingTime waiting;
  double fastest = INFINITY;
  for (double spent = 0; spent < sample_seconds;) {
    spent += measure::seconds_of([&] {
      warmth == Warmth::cold ? flusher_.flush_caches(kernel, pointers) : run();
      fastest = std::min(
          fastest, kernel.module ? cuda::seconds_on_device(kernel.module->device(), run) : measure::seconds_of(run));
    });
  }
  // A GPU keeps its own time, and more threads than processors wait for each other in the user's program too.
  const bool needs_processors = !kernel.module && options_.target.threads <= processor_count();
  if (needs_processors && waiting.seconds() > std::max(most_waiting_share * fastest, waking_seconds))
    return std::nullopt;
  return std::max(fastest, 1e-9);
}

void Harness::move() {
  // Before the old memory goes, or the same pages would come back.
  trial_ = std::make_unique<measure::Trial>(kernel_for(options_.schedule), tensors_);
  scratch_ = memory_for(*kernel_for(options_.schedule), scratch_bytes_);
  packed_.clear();
  packed_bytes_ = 0;
  have_run_.clear();
}

}  // namespace cj::tune
