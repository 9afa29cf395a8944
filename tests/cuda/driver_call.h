// Functions of the driver that the library does not use, found as a framework would find them.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "compiler/support/library.h"
#include "runtime/cuda/driver.h"

namespace cj::cuda {

inline void* entry_point(const char* name, int version) {
  const Library library("the CUDA driver", "CONVJIT_CUDA_DRIVER", {"libcuda.so.1"}, "");
  decltype(cuGetProcAddress_v2)* find = nullptr;
  library.bind(find, "cuGetProcAddress_v2");
  void* address = nullptr;
  find(name, &address, version, 0, nullptr);
  if (!address) library.reject(fmt::format("lacks {}", name));
  return address;
}

}  // namespace cj::cuda

/// Throws if the call fails.
#define DRIVER_CALL(name, version, ...) \
  ::cj::cuda::driver().check(           \
      reinterpret_cast<PFN_##name##_v##version>(::cj::cuda::entry_point(#name, version))(__VA_ARGS__), "call " #name)
