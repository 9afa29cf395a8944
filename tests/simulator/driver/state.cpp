#include "tests/simulator/driver/state.h"

#include <cstring>
#include <utility>

namespace cj::simulator {

int setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text ? std::stoi(text) : fallback;
}

State& state() {
  static auto* const only = new State;
  return *only;
}

void require(bool holds, CUresult code, const char* message) {
  if (!holds) throw Fault(code, message);
}

std::function<void()> work_of(const CUDA_KERNEL_NODE_PARAMS& node) {
  Entry& entry = *reinterpret_cast<Entry*>(node.func);
  require(entry.context == contexts.back(), CUDA_ERROR_INVALID_HANDLE,
          "the function is unloaded, or belongs to another context");
  if (!entry.kernel) entry.kernel = std::make_unique<Kernel>(entry.text);
  const Function& code = entry.kernel->function();
  const unsigned blocks = node.gridDimX, threads = node.blockDimX;
  require(node.gridDimY == 1 && node.gridDimZ == 1 && node.blockDimY == 1 && node.blockDimZ == 1,
          CUDA_ERROR_NOT_SUPPORTED, "the simulator has one dimension");
  require(blocks > 0 && blocks < 1U << 31 && threads > 0 && threads <= code.most_threads, CUDA_ERROR_INVALID_VALUE,
          "a launch is empty or too large");
  require(node.sharedMemBytes <= entry.shared_limit, CUDA_ERROR_INVALID_VALUE,
          "the function has not asked for so much shared memory");
  Kernel::Launch settings{blocks, threads, node.sharedMemBytes, std::vector<std::uint64_t>(code.parameters.size())};
  const auto maps = std::make_shared<std::list<CUtensorMap>>();
  for (size_t i = 0; i < code.parameters.size(); ++i) {
    const bool is_map = code.parameter_bytes[i] == sizeof(CUtensorMap);
    void* const place = is_map ? static_cast<void*>(&maps->emplace_back()) : &settings.parameters[i];
    std::memcpy(place, node.kernelParams[i], code.parameter_bytes[i]);
    if (is_map) settings.parameters[i] = reinterpret_cast<std::uint64_t>(place);
  }
  return [&entry, settings, maps] {
    require(!entry.is_unloaded, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the function was unloaded before it ran");
    entry.kernel->run(settings, state().memory, state().counters);
  };
}

Work& queue_of(CUstream stream) {
  require(state().streams.contains(stream), CUDA_ERROR_INVALID_HANDLE, "there is no such stream");
  return state().capturing == stream ? state().graphs.back() : state().streams[stream];
}

void drain(CUstream stream) {
  forbid_capture();
  try {
    for (const std::function<void()>& work : std::exchange(queue_of(stream), {})) work();
  } catch (const Fault& fault) {
    if (fault.code != CUDA_ERROR_INVALID_HANDLE) state().lasting_fault = fault;
    throw;
  }
}

void forbid_capture() {
  require(!state().capturing, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is being captured");
}

void forbid_capture_unless_relaxed() {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) forbid_capture();
}

}  // namespace cj::simulator
