#include "runtime/tools/measure/timing.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"
#include "runtime/host/executor.h"
#include "runtime/jit/backends.h"

namespace cj::measure {

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double fastest_seconds(const std::function<void()>& action, double budget) {
  double fastest = seconds_of(action);
  double spent = fastest;
  do {
    const double seconds = seconds_of(action);
    fastest = std::min(fastest, seconds);
    spent += seconds;
  } while (spent < budget);
  return fastest;
}

double seconds_per_run(const Kernel& kernel, const Trial& trial, double budget) {
  const auto run = [&](int count) {
    const cj_execution enqueue{sizeof(cj_execution)};
    for (int i = 1; i < count; ++i) kernel.execute(ir::Phase::run, trial.pointers().data(), &enqueue);
    trial.run();
  };
  constexpr double batch_seconds = 2e-3;
  const int count =
      kernel.module ? static_cast<int>(std::clamp(batch_seconds / fastest_seconds([&] { run(1); }, 0), 1.0, 100.0)) : 1;
  return fastest_seconds([&] { run(count); }, budget) / count;
}

PeakProbe::PeakProbe(const Options& options, ir::Scalar scalar) : threads_(options.target.threads) {
  constexpr int64_t chains = 12;
  const int64_t steps = options.backend == Backend::interpreter ? 100 : 100'000;
  const ir::Type type{scalar, options.target.vector_bytes / ir::bytes_of(scalar)};
  ir::Builder builder(0);
  builder.stage("peak", ir::Phase::run, threads_, [&](const ir::Index&) {
    const ir::Address results = builder.task_scratch("results", scalar, chains * type.lanes);
    // The sums differ and are their own factors, or LLVM would merge them and hoist the product.
    const ir::Value factor = builder.constant(type, 1e-7);
    std::vector<ir::Value> sums(chains);
    for (int64_t i = 0; i < chains; ++i) sums[i] = builder.constant(type, static_cast<double>(i + 1));
    builder.loop(steps, [&](const ir::Index&) {
      for (const ir::Value& sum : sums) builder.accumulate(sum, sum, factor);
    });
    for (int64_t i = 0; i < chains; ++i) builder.store(sums[i], results + i * type.lanes);
  });
  const ir::Program program = passes::lower(std::move(builder).finish());
  results_.resize(ir::argument_bytes(program, 0) / sizeof(double));
  code_ = cpu_executable(program, options, options.isa + "  the multiply-add peak");
  operations_ = static_cast<double>(2 * steps * chains * type.lanes * threads_);
}

void PeakProbe::run() {
  void* const results = results_.data();
  for_each_task(threads_, [&](int64_t task) { code_->run_task(0, &results, task); });
}

double measure_peak(const Options& options, ir::Scalar scalar) {
  PeakProbe probe(options, scalar);
  return probe.operations() / fastest_seconds([&] { probe.run(); }, 0.2);
}

double measure_bandwidth(const Options& options) {
  constexpr size_t bytes = size_t{96} << 20;
  if (options.backend == Backend::cuda) {
    const cuda::Device& device = cuda::Device::numbered(options.device);
    const std::shared_ptr<void> from = cuda::owned_memory(device, bytes), to = cuda::owned_memory(device, bytes);
    const auto copy = [&] { cuda::enqueue_copy(device, to.get(), from.get(), bytes); };
    copy();
    return 2 * bytes / cuda::seconds_on_device(device, copy);
  }
  const std::vector<char> from(bytes, 1);
  std::vector<char> to(bytes);
  const size_t share = bytes / options.target.threads;
  const auto copy = [&](int64_t task) { std::memcpy(&to[task * share], &from[task * share], share); };
  return 2 * bytes / fastest_seconds([&] { for_each_task(options.target.threads, copy); }, 0.05);
}

double measure_cache_bandwidth(const Options& options) {
  constexpr int64_t copies = 200;
  const int64_t bytes = options.target.l2_bytes / 8, threads = options.target.threads;
  std::vector<char> memory(2 * bytes * threads, 1);
  const auto copy = [&](int64_t task) {
    char* const own = &memory[2 * bytes * task];
    for (int64_t i = 0; i < copies; ++i) std::memcpy(own + i % 2 * bytes, own + (1 - i % 2) * bytes, bytes);
  };
  return static_cast<double>(2 * bytes * copies * threads) /
         fastest_seconds([&] { for_each_task(threads, copy); }, 0.02);
}

}  // namespace cj::measure
