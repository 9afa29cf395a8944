// For programs that run on the simulated driver, which lies beside them.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "tests/simulator/counters.h"

namespace cj::simulator {

inline std::string beside_program(const char* file) {
  return std::filesystem::canonical("/proc/self/exe").replace_filename(file);
}
inline std::string library_path() { return beside_program("libconvjit_simulated_cuda.so"); }

/// Comes before the first use of CUDA.
inline void select() { setenv("CONVJIT_CUDA_DRIVER", library_path().c_str(), 1); }

template <class Function>
Function* find(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library_path().c_str(), RTLD_NOW), symbol));
}

/// The counts since the last call.
inline Counters take_counters() {
  Counters counters{};
  find<void(Counters*)>("convjit_simulator_take_counters")(&counters);
  return counters;
}

/// Forgets a fault, which would otherwise fail every later call.
inline void recover() { find<void()>("convjit_simulator_recover")(); }

}  // namespace cj::simulator
