// The plugin's entry points, and the factory that makes a provider for each session.
#include <cstring>

#include "runtime/bindings/onnxruntime/provider.h"

namespace cj::ort {
namespace {

OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                        OrtEpDevice** found, size_t room, size_t* found_count) noexcept {
  return guarded([&] {
    *found_count = 0;
    for (size_t i = 0; i < count && *found_count < std::min<size_t>(room, 1); ++i) {
      if (Ort::GetApi().HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
      Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(factory, devices[i], nullptr, nullptr, found));
      *found_count = 1;
    }
  });
}

/// Tensors stay in ONNX Runtime's own memory, so there are no allocators, transfers or streams.
OrtEpFactory make_factory() {
  OrtEpFactory factory{api_version};
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "convjit"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return cj_version(); };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                        const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] { *provider = std::make_unique<Provider>(options, logger).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace cj::ort

#pragma GCC visibility push(default)
extern "C" {

// NOLINTNEXTLINE(readability-identifier-naming)
OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                             OrtEpFactory** factories, size_t room, size_t* count) {
  const OrtApi* const api = base->GetApi(cj::ort::api_version);
  if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "convjit's provider needs ONNX Runtime 1.23 or later");
  Ort::InitApi(api);
  cj::ort::Provider::reuses_fused_names = strverscmp(base->GetVersionString(), "1.24.4") < 0;
  return cj::ort::guarded([&] {
    if (room > 0) factories[0] = new OrtEpFactory(cj::ort::make_factory());
    *count = room > 0 ? 1 : 0;
  });
}

// NOLINTNEXTLINE(readability-identifier-naming)
OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}

std::uint64_t convjit_onnxruntime_calls() { return cj::ort::Part::calls; }
}
#pragma GCC visibility pop
