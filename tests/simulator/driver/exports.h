// How a program reaches the entry points: by asking for their addresses, or by linking to them.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string_view>
#include <vector>

namespace cj::simulator {

struct Export {
  std::string_view name;
  int version;
  void* address;
};
using Exports = std::vector<Export>;

Exports device_exports();
Exports graph_exports();
Exports memory_exports();
Exports module_exports();
Exports stream_exports();

}  // namespace cj::simulator

// The toolkit's typedef checks each signature, and names the one version that has it.
#define EXPORT(name, version, function) \
  Export { #name, version, reinterpret_cast<void*>(PFN_##name##_v##version{function}) }

// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration.
#define LINKED(name, function)                                                                     \
  extern "C" {                                                                                     \
  [[maybe_unused]] static decltype(name)* resolve_##function() { return cj::simulator::function; } \
  }                                                                                                \
  extern "C" __attribute__((visibility("default"), ifunc("resolve_" #function))) decltype(name) name
// NOLINTEND(bugprone-macro-parentheses)
