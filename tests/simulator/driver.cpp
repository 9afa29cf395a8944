// The driver's entry points, with its rules, on two devices that run PTX on the host. Work waits in its stream
// until a call needs it done. CONVJIT_SIMULATOR_SM, _VERSION and _DEVICES change what it claims to be.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "tests/simulator/kernel.h"
#include "tests/simulator/tensor_map.h"

namespace cj::simulator {
namespace {

int setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text ? std::stoi(text) : fallback;
}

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

State& state() {
  static auto* const only = new State;
  return *only;
}

thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local std::string latest_message;

void require(bool holds, CUresult code, const char* message) {
  if (!holds) throw Fault(code, message);
}

enum class Needs { nothing, start, context };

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

Work& queue_of(CUstream stream) {
  require(state().streams.contains(stream), CUDA_ERROR_INVALID_HANDLE, "there is no such stream");
  return state().capturing == stream ? state().graphs.back() : state().streams[stream];
}

void forbid_capture() {
  require(!state().capturing, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph is being captured");
}

void forbid_capture_unless_relaxed() {
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) forbid_capture();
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

void check_device(CUdevice device) {
  require(0 <= device && device < state().devices, CUDA_ERROR_INVALID_DEVICE, "there is no such device");
}
unsigned most_shared_bytes() {
  return (state().generation == 75                                   ? 64
          : state().generation == 80                                 ? 163
          : state().generation % 10 == 0 && state().generation < 120 ? 227
                                                                     : 99)
         << 10;
}

CUresult start(unsigned) {
  return guarded<Needs::nothing>([](State& all) {
    require(all.devices > 0, CUDA_ERROR_NO_DEVICE, "there is no device");
    all.is_started = true;
  });
}
CUresult error_string(CUresult, const char** text) {
  *text = latest_message.c_str();
  return CUDA_SUCCESS;
}
CUresult device_count(int* count) {
  return guarded<Needs::start>([&](State& all) { *count = all.devices; });
}
CUresult device_get(CUdevice* device, int number) {
  return guarded<Needs::start>([&](State&) { check_device(*device = number); });
}
CUresult device_name(char* name, int size, CUdevice) {
  return guarded<Needs::start>([&](State&) { std::strncpy(name, "simulated GPU", size); });
}
CUresult device_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return guarded<Needs::start>([&](State& all) {
    check_device(device);
    // The second device has no memory pools, as some real ones do not.
    *value = std::map<int, int>{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, all.generation / 10},
                                {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, all.generation % 10},
                                {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
                                {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 16},
                                {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device == 0 ? 1 : 0}}
                 .at(attribute);
  });
}

CUresult retain(CUcontext* context, CUdevice device) {
  return guarded<Needs::start>([&](State& all) {
    check_device(device);
    *context = reinterpret_cast<CUcontext>(&++all.retained[device]);
  });
}
CUresult push(CUcontext context) {
  return guarded<Needs::start>([&](State&) {
    require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT, "the context is null");
    contexts.push_back(context);
  });
}
CUresult pop(CUcontext* context) {
  return guarded<Needs::start>([&](State&) {
    require(!contexts.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
    *context = contexts.back();
    contexts.pop_back();
  });
}
CUdevice current_device() {
  return static_cast<CUdevice>(reinterpret_cast<int*>(contexts.back()) - state().retained.data());
}
CUresult context_device(CUdevice* device) {
  return guarded<Needs::context>([&](State&) { *device = current_device(); });
}

CUresult module_load(CUmodule* handle, const void* image) {
  return guarded<Needs::context>([&](State& all) {
    const std::string_view text = static_cast<const char*>(image);
    require(!text.starts_with("\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU, "the simulator runs only PTX");
    const size_t target = text.find(".target sm_");
    require(target != std::string_view::npos, CUDA_ERROR_INVALID_IMAGE, "this is neither a CUBIN nor PTX");
    size_t digits = 0;
    const int generation = std::stoi(std::string(text.substr(target + 11, 4)), &digits);
    require(generation <= all.generation, CUDA_ERROR_INVALID_PTX, "the PTX is for a later GPU");
    require(generation == all.generation || text[target + 11 + digits] != 'a', CUDA_ERROR_INVALID_PTX,
            "the PTX is for an earlier GPU alone");
    Module& module = all.modules.emplace_back();
    for (auto& [name, entry] : split_entries(text)) module[name] = {std::move(entry), contexts.back()};
    *handle = reinterpret_cast<CUmodule>(&module);
    ++all.counters.loaded_modules;
  });
}
CUresult module_unload(CUmodule handle) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture_unless_relaxed();
    for (auto& [name, entry] : *reinterpret_cast<Module*>(handle)) entry = {.is_unloaded = true};
    --all.counters.loaded_modules;
  });
}
CUresult module_function(CUfunction* function, CUmodule handle, const char* name) {
  return guarded<Needs::context>([&](State&) {
    Module& module = *reinterpret_cast<Module*>(handle);
    require(module.contains(name), CUDA_ERROR_NOT_FOUND, "the module has no such function");
    *function = reinterpret_cast<CUfunction>(&module[name]);
  });
}
CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return guarded<Needs::context>([&](State&) {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                static_cast<unsigned>(value) <= most_shared_bytes(),
            CUDA_ERROR_INVALID_VALUE, "a function cannot have that");
    reinterpret_cast<Entry*>(function)->shared_limit = value;
  });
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

CUresult launch(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream, void** parameters,
                void**) {
  return guarded<Needs::context>([&](State& all) {
    queue_of(stream).push_back(
        work_of({function, blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes, parameters}));
    ++all.counters.launches;
  });
}

CUresult encode_tiled(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion, CUtensorMapFloatOOBfill filling) {
  return guarded<Needs::context>([&](State&) {
    TensorMap map(type, {extents, rank}, strides, steps, address);
    map.set_box(box);
    map.store(to, interleave, swizzle, filling);
  });
}
CUresult encode_im2col(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                       const cuuint64_t* extents, const cuuint64_t* strides, const int* lower, const int* upper,
                       cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                       CUtensorMapFloatOOBfill filling) {
  return guarded<Needs::context>([&](State&) {
    TensorMap map(type, {extents, rank}, strides, steps, address);
    map.set_corners(lower, upper, channels, pixels);
    map.store(to, interleave, swizzle, filling);
  });
}

CUresult stream_id(CUstream stream, unsigned long long* id) {
  return guarded<Needs::context>([&](State& all) {
    require(all.capturing != stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    queue_of(stream);
    *id = reinterpret_cast<std::uintptr_t>(stream);
  });
}
CUresult stream_create(CUstream* stream, unsigned) {
  return guarded<Needs::context>(
      [&](State& all) { all.streams[*stream = reinterpret_cast<CUstream>(&all.stream_handles.emplace_back())]; });
}
CUresult synchronize(CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    ++all.counters.synchronizations;
    drain(stream);
  });
}
CUresult synchronize_context() {
  return guarded<Needs::context>([&](State& all) {
    for (const auto& [stream, queue] : all.streams) drain(stream);
  });
}

CUresult begin_capture(CUstream stream, CUstreamCaptureMode) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture();
    all.graphs.emplace_back();
    all.capturing = stream;
  });
}
CUresult end_capture(CUstream, CUgraph* graph) {
  return guarded<Needs::context>([&](State& all) {
    *graph = reinterpret_cast<CUgraph>(&all.graphs.back());
    all.capturing.reset();
  });
}
CUresult is_capturing(CUstream stream, CUstreamCaptureStatus* status) {
  return guarded<Needs::context>([&](State& all) {
    *status = all.capturing == stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}
CUresult exchange_capture_mode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}
CUresult graph_create(CUgraph* graph, unsigned) {
  return guarded<Needs::context>(
      [&](State& all) { *graph = reinterpret_cast<CUgraph>(&all.built_graphs.emplace_back()); });
}
CUresult add_kernel_node(CUgraphNode* node, CUgraph graph, const CUgraphNode* earlier, size_t count,
                         const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return guarded<Needs::context>([&](State&) {
    Work& work = *reinterpret_cast<Work*>(graph);
    require(work.empty() ? count == 0 : count == 1 && *earlier == reinterpret_cast<CUgraphNode>(&work.back()),
            CUDA_ERROR_NOT_SUPPORTED, "the simulator's graphs are chains");
    *node = reinterpret_cast<CUgraphNode>(&work.emplace_back(work_of(*kernel)));
  });
}
CUresult set_kernel_node(CUgraphExec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return guarded<Needs::context>([&](State& all) {
    *reinterpret_cast<Work::pointer>(node) = work_of(*kernel);
    ++all.counters.updated_nodes;
  });
}
CUresult instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return guarded<Needs::context>([&](State&) { *executable = reinterpret_cast<CUgraphExec>(graph); });
}
/// A graph and its executable are the same work, which is kept.
template <class Handle>
CUresult destroy_graph(Handle graph) {
  return guarded<Needs::context>(
      [&](State&) { require(graph != nullptr, CUDA_ERROR_INVALID_VALUE, "the graph is null"); });
}
CUresult launch_graph(CUgraphExec graph, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    require(all.capturing != stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
    std::ranges::copy(*reinterpret_cast<Work*>(graph), std::back_inserter(queue_of(stream)));
    ++all.counters.launches;
  });
}

CUresult allocate(CUdeviceptr* memory, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture();
    *memory = all.memory.allocate(bytes);
    ++all.counters.allocations;
  });
}
CUresult release(CUdeviceptr memory) {
  return guarded<Needs::context>([&](State& all) { all.memory.release(memory); });
}
CUresult pool_create(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return guarded<Needs::start>([&](State& all) {
    const CUmemPoolProps only{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    require(std::memcmp(properties, &only, sizeof only) == 0, CUDA_ERROR_NOT_SUPPORTED, "there is no such pool");
    *pool = reinterpret_cast<CUmemoryPool>(&all.pools.emplace_back());
  });
}
CUresult pool_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return guarded<Needs::start>([&](State&) {
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED, "a pool cannot have that");
    *reinterpret_cast<cuuint64_t*>(pool) = *static_cast<cuuint64_t*>(value);
  });
}
CUresult allocate_on_stream(CUdeviceptr* memory, size_t bytes, CUmemoryPool pool, CUstream) {
  return pool ? allocate(memory, bytes) : CUDA_ERROR_INVALID_VALUE;
}
CUresult release_on_stream(CUdeviceptr memory, CUstream stream) {
  return guarded<Needs::context>(
      [&](State& all) { queue_of(stream).emplace_back([&all, memory] { all.memory.release(memory); }); });
}
CUresult upload(CUdeviceptr to, const void* from, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    drain(nullptr);
    std::memcpy(all.memory.locate(to, bytes), from, bytes);
  });
}
CUresult download(void* to, CUdeviceptr from, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    drain(nullptr);
    std::memcpy(to, all.memory.locate(from, bytes), bytes);
  });
}

CUresult copy_on_stream(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    queue_of(stream).emplace_back([=, &all] {
      std::memcpy(all.memory.locate(to, bytes), all.memory.locate(from, bytes), bytes);
      all.counters.sector_bytes += static_cast<std::int64_t>(2 * bytes);
    });
  });
}

std::optional<std::int64_t>& clock_of(CUevent event) { return *reinterpret_cast<std::optional<std::int64_t>*>(event); }
CUresult event_create(CUevent* event, unsigned) {
  return guarded<Needs::context>([&](State& all) { *event = reinterpret_cast<CUevent>(&all.events.emplace_back()); });
}
CUresult event_destroy(CUevent event) {
  return guarded<Needs::context>(
      [&](State& all) { all.events.remove_if([&](const auto& clock) { return &clock == &clock_of(event); }); });
}
/// The clock is no time: it counts the bytes that have passed through global memory.
CUresult event_record(CUevent event, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    clock_of(event).reset();
    queue_of(stream).emplace_back([event, &all] { clock_of(event) = all.counters.sector_bytes; });
  });
}
CUresult event_query(CUevent event) {
  return guarded<Needs::context>([&](State&) {
    forbid_capture_unless_relaxed();
    require(clock_of(event).has_value(), CUDA_ERROR_NOT_READY, "the event has not been reached");
  });
}
CUresult event_milliseconds(float* milliseconds, CUevent start, CUevent end) {
  return guarded<Needs::context>([&](State&) {
    require(clock_of(start) && clock_of(end), CUDA_ERROR_NOT_READY, "an event has not been reached");
    *milliseconds = 1e-6F * static_cast<float>(clock_of(end).value_or(0) - clock_of(start).value_or(0));
  });
}

struct Export {
  std::string_view name;
  int version;
  void* address;
};
// The toolkit's typedef checks each signature, and names the one version that has it.
#define EXPORT(name, version, function) \
  Export { #name, version, reinterpret_cast<void*>(PFN_##name##_v##version{function}) }
const std::array exports{
    EXPORT(cuInit, 2000, start),
    EXPORT(cuGetErrorString, 6000, error_string),
    EXPORT(cuDeviceGetCount, 2000, device_count),
    EXPORT(cuDeviceGet, 2000, device_get),
    EXPORT(cuDeviceGetName, 2000, device_name),
    EXPORT(cuDeviceGetAttribute, 2000, device_attribute),
    EXPORT(cuDevicePrimaryCtxRetain, 7000, retain),
    EXPORT(cuCtxPushCurrent, 4000, push),
    EXPORT(cuCtxPopCurrent, 4000, pop),
    EXPORT(cuCtxSynchronize, 2000, synchronize_context),
    EXPORT(cuCtxGetDevice, 2000, context_device),
    EXPORT(cuModuleLoadData, 2000, module_load),
    EXPORT(cuModuleGetFunction, 2000, module_function),
    EXPORT(cuFuncSetAttribute, 9000, set_attribute),
    EXPORT(cuLaunchKernel, 4000, launch),
    EXPORT(cuStreamCreate, 2000, stream_create),
    EXPORT(cuStreamSynchronize, 2000, synchronize),
    EXPORT(cuStreamBeginCapture, 10010, begin_capture),
    EXPORT(cuStreamEndCapture, 10000, end_capture),
    EXPORT(cuGraphInstantiateWithFlags, 11040, instantiate),
    EXPORT(cuGraphLaunch, 10000, launch_graph),
    EXPORT(cuGraphDestroy, 10000, destroy_graph<CUgraph>),
    EXPORT(cuGraphExecDestroy, 10000, destroy_graph<CUgraphExec>),
    EXPORT(cuMemAlloc, 3020, allocate),
    EXPORT(cuMemFree, 3020, release),
    EXPORT(cuMemPoolCreate, 11020, pool_create),
    EXPORT(cuMemPoolSetAttribute, 11020, pool_set_attribute),
    EXPORT(cuMemAllocFromPoolAsync, 11020, allocate_on_stream),
    EXPORT(cuMemFreeAsync, 11020, release_on_stream),
    EXPORT(cuMemcpyHtoD, 3020, upload),
    EXPORT(cuMemcpyDtoH, 3020, download),
    EXPORT(cuMemcpyDtoDAsync, 3020, copy_on_stream),
    EXPORT(cuEventCreate, 2000, event_create),
    EXPORT(cuEventDestroy, 4000, event_destroy),
    EXPORT(cuEventRecord, 2000, event_record),
    EXPORT(cuEventQuery, 2000, event_query),
    EXPORT(cuModuleUnload, 2000, module_unload),
    EXPORT(cuStreamGetId, 12000, stream_id),
    EXPORT(cuStreamIsCapturing, 10000, is_capturing),
    EXPORT(cuThreadExchangeStreamCaptureMode, 10010, exchange_capture_mode),
    EXPORT(cuGraphCreate, 10000, graph_create),
    EXPORT(cuGraphAddKernelNode, 12000, add_kernel_node),
    EXPORT(cuGraphExecKernelNodeSetParams, 12000, set_kernel_node),
    EXPORT(cuEventElapsedTime, 2000, event_milliseconds),
    EXPORT(cuTensorMapEncodeTiled, 12000, encode_tiled),
    EXPORT(cuTensorMapEncodeIm2col, 12000, encode_im2col),
};

}  // namespace
}  // namespace cj::simulator

using cj::simulator::state;

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): the names are
// NVIDIA's.
__attribute__((visibility("default"))) CUresult cuDriverGetVersion(int* version) {
  *version = state().version;
  return CUDA_SUCCESS;
}

// As in the real driver, a missing symbol is a success with no address.
__attribute__((visibility("default"))) CUresult cuGetProcAddress_v2(const char* name, void** address, int version,
                                                                    cuuint64_t, CUdriverProcAddressQueryResult*) {
  const auto* const found = std::ranges::find(cj::simulator::exports, name, &cj::simulator::Export::name);
  *address = found != cj::simulator::exports.end() && found->version == version ? found->address : nullptr;
  return CUDA_SUCCESS;
}

// A program may also link to these.
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration.
#define LINKED(name, function)                                                                     \
  [[maybe_unused]] static decltype(name)* resolve_##function() { return cj::simulator::function; } \
  __attribute__((visibility("default"), ifunc("resolve_" #function))) decltype(name) name
// NOLINTEND(bugprone-macro-parentheses)
LINKED(cuInit, start);
LINKED(cuDeviceGet, device_get);
LINKED(cuDevicePrimaryCtxRetain, retain);
LINKED(cuCtxPushCurrent, push);
LINKED(cuCtxPopCurrent, pop);
LINKED(cuCtxGetDevice, context_device);
LINKED(cuModuleLoadData, module_load);
LINKED(cuModuleUnload, module_unload);
LINKED(cuModuleGetFunction, module_function);
LINKED(cuFuncSetAttribute, set_attribute);
LINKED(cuLaunchKernel, launch);
LINKED(cuStreamCreate, stream_create);
LINKED(cuStreamSynchronize, synchronize);
LINKED(cuMemAlloc, allocate);
LINKED(cuMemFree, release);
LINKED(cuMemcpyHtoD, upload);
LINKED(cuMemcpyDtoH, download);
LINKED(cuTensorMapEncodeTiled, encode_tiled);
LINKED(cuTensorMapEncodeIm2col, encode_im2col);
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

void convjit_simulator_take_counters(cj::simulator::Counters* counters) {
  const std::scoped_lock lock(state().mutex);
  *counters = std::exchange(state().counters, {});
}

void convjit_simulator_recover() {
  const std::scoped_lock lock(state().mutex);
  state().lasting_fault.reset();
}
}
#pragma GCC visibility pop
