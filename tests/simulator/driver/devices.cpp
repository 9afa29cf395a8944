// Starting the driver, its devices and their contexts.
#include <cstring>

#include "tests/simulator/driver/exports.h"
#include "tests/simulator/driver/state.h"

namespace cj::simulator {
namespace {

void check_device(CUdevice device) {
  require(0 <= device && device < state().devices, CUDA_ERROR_INVALID_DEVICE, "there is no such device");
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

}  // namespace

Exports device_exports() {
  return {
      EXPORT(cuInit, 2000, start),
      EXPORT(cuGetErrorString, 6000, error_string),
      EXPORT(cuDeviceGetCount, 2000, device_count),
      EXPORT(cuDeviceGet, 2000, device_get),
      EXPORT(cuDeviceGetName, 2000, device_name),
      EXPORT(cuDeviceGetAttribute, 2000, device_attribute),
      EXPORT(cuDevicePrimaryCtxRetain, 7000, retain),
      EXPORT(cuCtxPushCurrent, 4000, push),
      EXPORT(cuCtxPopCurrent, 4000, pop),
      EXPORT(cuCtxGetDevice, 2000, context_device),
  };
}

}  // namespace cj::simulator

LINKED(cuInit, start);
LINKED(cuDeviceGet, device_get);
LINKED(cuDevicePrimaryCtxRetain, retain);
LINKED(cuCtxPushCurrent, push);
LINKED(cuCtxPopCurrent, pop);
LINKED(cuCtxGetDevice, context_device);
