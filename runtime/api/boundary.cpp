#include "runtime/api/boundary.h"

#include <array>
#include <cstdio>

namespace cj {
namespace {

// Not a string, so that reporting a lack of memory needs none.
thread_local std::array<char, 16384> last_error{};

}  // namespace

cj_status report(Fault fault, const char* message) noexcept {
  (void)std::snprintf(last_error.data(), last_error.size(), "%s", message);
  switch (fault) {
    case Fault::invalid: return CJ_INVALID;
    case Fault::unsupported: return CJ_UNSUPPORTED;
    case Fault::out_of_memory: return CJ_OUT_OF_MEMORY;
    case Fault::device: return CJ_DEVICE_ERROR;
    case Fault::internal: break;
  }
  return CJ_INTERNAL_ERROR;
}

void check_execution(const cj_execution* how) {
  static_assert(sizeof *how == 5 * sizeof(void*), "a struct of this size must still be taken, with zeros after it");
  constexpr size_t largest = 1024;
  if (!how) return;
  if (how->size < sizeof *how || how->size > largest)
    fail(Fault::invalid, "cj_execution.size is {}; set it to sizeof(cj_execution)", how->size);
  const std::string_view unknown(reinterpret_cast<const char*>(how + 1), how->size - sizeof *how);
  if (unknown.find_first_not_of('\0') != std::string_view::npos)
    fail(Fault::unsupported, "cj_execution sets fields that convjit {} does not have", CONVJIT_VERSION);
}

}  // namespace cj

const char* cj_last_error() { return cj::last_error.data(); }
