// Where exceptions become the C API's statuses.
#pragma once

#include <convjit/convjit.h>

#include <new>

#include "compiler/error.h"

namespace cj {

/// Keeps the message for cj_last_error.
cj_status report(Fault fault, const char* message) noexcept;

template <class Action>
cj_status guarded(const Action& action) noexcept {
  try {
    action();
    return CJ_SUCCESS;
  } catch (const Error& error) {
    return report(error.fault(), error.what());
  } catch (const std::bad_alloc&) {
    return report(Fault::out_of_memory, "out of memory");
  } catch (const std::exception& error) {
    return report(Fault::internal, error.what());
  } catch (...) {
    return report(Fault::internal, "an unknown exception was thrown");
  }
}

template <class Object>
Object& non_null(Object* pointer, const char* what) {
  if (!pointer) fail(Fault::invalid, "{} is null", what);
  return *pointer;
}

/// Throws if its size is not that of a known version.
void check_execution(const cj_execution* how);

}  // namespace cj
