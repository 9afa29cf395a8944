#include "runtime/cuda/driver.h"

#include "compiler/support/library.h"

namespace cj::cuda {
namespace {

constexpr Driver::Result out_of_memory = 2, stub_library = 34, no_device = 100, unsupported_ptx = 222;
constexpr int least_version = 12000;

Driver load() {
  const Library library("the CUDA driver", "CONVJIT_CUDA_DRIVER", {"libcuda.so.1"},
                        "install NVIDIA's driver, release 525 or later");
  Driver api{};
  Driver::Result (*get_version)(int*) = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  if (get_version(&api.version) == stub_library) library.reject("is only the toolkit's stub, " + library.path());
  if (api.version < least_version)
    library.reject(fmt::format("is too old: it has CUDA {}.{}", api.version / 1000, api.version % 1000 / 10));

  // A plain symbol may be an old interface, and a later version may take other arguments.
  Driver::Result (*find)(const char*, void**, int version, std::uint64_t flags, int* status) = nullptr;
  library.bind(find, "cuGetProcAddress_v2");
  const auto bind = [&]<class Function>(Function*& function, const char* name, int version) {
    constexpr std::uint64_t legacy_stream = 1;
    void* address = nullptr;
    if (find(name, &address, version, legacy_stream, nullptr) != 0 || !address)
      library.reject(fmt::format("is too old: it lacks {}", name));
    function = reinterpret_cast<Function*>(address);
  };
  Driver::Result (*initialize)(unsigned) = nullptr, (*count_devices)(int*) = nullptr;
  bind(initialize, "cuInit", 2000);
  bind(count_devices, "cuDeviceGetCount", 2000);
  bind(api.get_error_string, "cuGetErrorString", 6000);
  bind(api.device_get, "cuDeviceGet", 2000);
  bind(api.device_get_attribute, "cuDeviceGetAttribute", 2000);
  bind(api.device_get_name, "cuDeviceGetName", 2000);
  bind(api.primary_context_retain, "cuDevicePrimaryCtxRetain", 7000);
  bind(api.context_push, "cuCtxPushCurrent", 4000);
  bind(api.context_pop, "cuCtxPopCurrent", 4000);
  bind(api.context_synchronize, "cuCtxSynchronize", 2000);
  bind(api.context_get_device, "cuCtxGetDevice", 2000);
  bind(api.module_load, "cuModuleLoadData", 2000);
  bind(api.module_get_function, "cuModuleGetFunction", 2000);
  bind(api.function_set_attribute, "cuFuncSetAttribute", 9000);
  bind(api.launch, "cuLaunchKernel", 4000);
  bind(api.stream_synchronize, "cuStreamSynchronize", 2000);
  bind(api.allocate, "cuMemAlloc", 3020);
  bind(api.free, "cuMemFree", 3020);
  bind(api.pool_create, "cuMemPoolCreate", 11020);
  bind(api.pool_set_attribute, "cuMemPoolSetAttribute", 11020);
  bind(api.allocate_on_stream, "cuMemAllocFromPoolAsync", 11020);
  bind(api.free_on_stream, "cuMemFreeAsync", 11020);
  bind(api.copy_to_device, "cuMemcpyHtoD", 3020);
  bind(api.copy_to_host, "cuMemcpyDtoH", 3020);
  bind(api.copy_on_stream, "cuMemcpyDtoDAsync", 3020);
  bind(api.event_create, "cuEventCreate", 2000);
  bind(api.event_destroy, "cuEventDestroy", 4000);
  bind(api.event_record, "cuEventRecord", 2000);
  bind(api.event_milliseconds, "cuEventElapsedTime", 2000);
  bind(api.event_query, "cuEventQuery", 2000);
  bind(api.module_unload, "cuModuleUnload", 2000);
  bind(api.stream_id, "cuStreamGetId", 12000);
  bind(api.stream_is_capturing, "cuStreamIsCapturing", 10000);
  bind(api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", 10010);
  bind(api.graph_create, "cuGraphCreate", 10000);
  bind(api.graph_destroy, "cuGraphDestroy", 10000);
  bind(api.graph_add_kernel, "cuGraphAddKernelNode", 12000);
  bind(api.graph_instantiate, "cuGraphInstantiateWithFlags", 11040);
  bind(api.executable_destroy, "cuGraphExecDestroy", 10000);
  bind(api.executable_set_kernel, "cuGraphExecKernelNodeSetParams", 12000);
  bind(api.executable_launch, "cuGraphLaunch", 10000);
  bind(api.encode_tiled, "cuTensorMapEncodeTiled", 12000);
  bind(api.encode_im2col, "cuTensorMapEncodeIm2col", 12000);

  Driver::Result result = initialize(0);
  if (result == 0) result = count_devices(&api.devices);
  if (result == no_device || (result == 0 && api.devices == 0)) {
    fail(Fault::unsupported,
         "the CUDA driver finds no device; install an NVIDIA GPU, or check that CUDA_VISIBLE_DEVICES and the container "
         "let this process see it");
  }
  api.check(result, "start the driver");
  return api;
}

}  // namespace

void Driver::check(Result result, const char* action) const {
  if (result == 0) return;
  const char* cause = nullptr;
  get_error_string(result, &cause);
  if (result == unsupported_ptx)
    fail(Fault::unsupported, "the CUDA driver is too old for this NVRTC; install a later driver, or leave out isa");
  fail(result == out_of_memory ? Fault::out_of_memory : Fault::device, "CUDA cannot {}: {} (error {})", action,
       cause ? cause : "no reason given", result);
}

const Driver& driver() {
  static const Driver only = load();
  return only;
}

}  // namespace cj::cuda
