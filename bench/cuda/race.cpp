// Times each pass of the workloads on a real GPU, beside cuDNN and beside a copy of as many bytes.
#include <benchmark/benchmark.h>
#include <cuda_runtime.h>

#include "bench/cuda/cudnn.h"
#include "bench/layer.h"
#include "runtime/cli/check.h"

namespace cj::bench {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) fail(Fault::device, "CUDA: {}", cudaGetErrorString(status));
}

/// The fastest of a few batches, so that the GPU does not wait for the host.
double seconds_of(const std::function<void()>& enqueue) {
  constexpr int batch = 20;
  const auto run_batch = [&] {
    for (int i = 0; i < batch; ++i) enqueue();
    check(cudaDeviceSynchronize());
  };
  return cli::fastest_seconds(run_batch, 0.01) / batch;
}

std::shared_ptr<void> allocated(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

double copy_seconds(const Kernel& kernel) {
  size_t bytes = 0;
  for (const Argument& argument : kernel.arguments) bytes += argument.is_tensor() ? argument.bytes() / 2 : 0;
  const std::shared_ptr<void> from = allocated(bytes), to = allocated(bytes);
  return seconds_of([&] { check(cudaMemcpyAsync(to.get(), from.get(), bytes, cudaMemcpyDeviceToDevice)); });
}

/// On all processors, since one after another would take many minutes. The race then finds them loaded.
void compile_ahead(const std::vector<cli::ListedProblem>& problems) {
#pragma omp parallel for schedule(dynamic)
  for (const cli::ListedProblem& listed : problems) {
    try {
      specialize(*listed.problem, parse_options("backend=cuda device=0"));
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "%s\n", error.what());
    }
  }
}

void race(benchmark::State& state, const cli::ListedProblem& listed) try {
  const Layer layer(listed, "backend=cuda device=0");
  const Kernel& kernel = *layer.kernel;
  const cj_execution enqueue{sizeof(cj_execution)};
  const double ours = seconds_of([&] { kernel.execute(ir::Phase::run, layer.trial.pointers().data(), &enqueue); });
  for ([[maybe_unused]] const auto once : state) state.SetIterationTime(ours);
  state.counters["share_of_copy"] = copy_seconds(kernel) / ours;
  state.counters["over_cudnn"] = NAN;

  const std::function<void()> rival = cudnn_way(*listed.problem, kernel, layer.trial);
  if (!rival) return;
  const Argument& result = *std::ranges::find(kernel.arguments, Role::output, &Argument::role);
  const cli::Expected expected{layer.trial.read(result.name)};
  check(cudaMemset(layer.trial.pointers()[kernel.index_of(result.name)], 0xff, result.bytes()));
  state.counters["over_cudnn"] = seconds_of(rival) / ours;
  // cuDNN's own error is larger with its transforms, so this only asks whether both did the same computation.
  if (cli::relative_error(layer.trial.read(result.name), expected) > 1e-2)
    state.SkipWithError("cuDNN's result differs");
} catch (const Error& error) {
  state.SkipWithError(error.what());
}

}  // namespace
}  // namespace cj::bench

/// Takes Google Benchmark's flags, and then keys for every problem, such as type=f16.
int main(int count, char** words) try {
  using namespace cj::bench;
  benchmark::Initialize(&count, words);
  std::string keys;
  for (int i = 1; i < count; ++i) keys += fmt::format(" {}", words[i]);
  const std::string gpu = cj::cuda::Device::numbered(0).name;
  check(cudaSetDevice(0));  // which fails beside the simulator
  benchmark::AddCustomContext("GPU", gpu);
  benchmark::AddCustomContext("cuDNN", cudnn_version());
  std::vector<cj::cli::ListedProblem> all;
  for (const auto& [list, batch] : {std::pair{"pooling", 32},
                                    {"resnet50", 16},
                                    {"mobilenet_v2", 16},
                                    {"vgg16", 4},
                                    {"unusual", 0},
                                    {"assorted", 0}}) {
    for (const std::string layout : {"nhwc", "nchw"}) {
      for (cj::cli::ListedProblem listed : all_passes(list, fmt::format("layout={}{}", layout, keys), batch)) {
        const std::string text = listed.problem->canonical();
        if (layout == "nhwc" && text.starts_with("conv"))
          listed.problem = cj::parse_problem(
              text + (text.find("backward_filter") == std::string::npos ? " w.layout=ohwi" : " dw.layout=ohwi"));
        all.push_back(listed);
        benchmark::RegisterBenchmark(fmt::format("{}/{}/{}", list, layout, listed.name).c_str(), race, listed)
            ->UseManualTime()
            ->Iterations(1)
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
  compile_ahead(all);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
