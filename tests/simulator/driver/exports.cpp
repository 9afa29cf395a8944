#include "tests/simulator/driver/exports.h"

#include <utility>

#include "tests/simulator/driver/state.h"

namespace cj::simulator {
namespace {

void* address_of(std::string_view name, int version) {
  for (const auto group : {device_exports, graph_exports, memory_exports, module_exports, stream_exports}) {
    for (const Export& entry : group()) {
      if (entry.name == name && entry.version == version) return entry.address;
    }
  }
  return nullptr;
}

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
  *address = cj::simulator::address_of(name, version);
  return CUDA_SUCCESS;
}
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
