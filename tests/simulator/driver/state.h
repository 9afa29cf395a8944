// The driver's state, and the rules that its entry points share. It has two devices that run PTX on the host. Work
// waits in its stream until a call needs it done. CONVJIT_SIMULATOR_SM, _VERSION and _DEVICES change what it claims to
// be.
#pragma once

#include <cuda.h>

#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include "tests/simulator/kernel.h"

namespace cj::simulator {

int setting(const char* variable, int fallback);

struct Entry {
  std::string text;
  CUcontext context;
  unsigned shared_limit = 48 << 10;
  std::unique_ptr<const Kernel> kernel;  // parsed when first launched
  bool is_unloaded = false;
};
using Work = std::deque<std::function<void()>>;
using Module = std::map<std::string, Entry>;

struct State {
  const int generation = setting("CONVJIT_SIMULATOR_SM", 90),
            version = setting("CONVJIT_SIMULATOR_VERSION", CUDA_VERSION);
  const int devices = setting("CONVJIT_SIMULATOR_DEVICES", 2);
  std::mutex mutex;
  bool is_started = false;
  std::vector<int> retained = std::vector<int>(devices);  // a context is the address of its count
  GlobalMemory memory;
  std::deque<Module> modules;
  std::map<CUstream, Work> streams{{nullptr, {}}};
  std::deque<Work> graphs, built_graphs;
  std::optional<CUstream> capturing;  // into the last graph
  std::deque<char> stream_handles;
  std::deque<cuuint64_t> pools;                   // their release thresholds
  std::list<std::optional<std::int64_t>> events;  // the clock when each was reached
  std::optional<Fault> lasting_fault;
  Counters counters{};
};

State& state();

inline thread_local std::vector<CUcontext> contexts;
inline thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
inline thread_local std::string latest_message;

void require(bool holds, CUresult code, const char* message);

enum class Needs { nothing, start, context };

/// Runs an entry point under the lock, and turns its faults into results.
template <Needs needs, class Action>
CUresult guarded(const Action& action) {
  const std::scoped_lock lock(state().mutex);
  try {
    require(needs == Needs::nothing || state().is_started, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    require(needs != Needs::context || !contexts.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
    if (const std::optional<Fault>& fault = state().lasting_fault; fault && needs == Needs::context)
      throw Fault(*fault);
    action(state());
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    latest_message = fault.what();
    return static_cast<CUresult>(fault.code);
  } catch (const std::exception& error) {
    latest_message = error.what();
    return CUDA_ERROR_UNKNOWN;
  }
}

/// Checks a launch, and copies its parameters, so that it can wait in a stream or a graph.
std::function<void()> work_of(const CUDA_KERNEL_NODE_PARAMS& node);
/// The graph takes the stream's work while it is being captured.
Work& queue_of(CUstream stream);
void drain(CUstream stream);

void forbid_capture();
void forbid_capture_unless_relaxed();

}  // namespace cj::simulator
