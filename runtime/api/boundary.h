// What lies between the host and the library: exceptions become statuses, and the host's state stays its own.
#pragma once

#include <convjit/convjit.h>
#include <pthread.h>

#include <new>

#include "compiler/support/error.h"
#include "runtime/host/arithmetic.h"

namespace cj {

/// Keeps the message for cj_last_error.
cj_status report(Fault fault, const char* message) noexcept;

/// A cancellation would unwind into `guarded`, which cannot let it through. It waits for the host's next chance.
class CancellationDelay {
 public:
  CancellationDelay() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &hosts_); }
  ~CancellationDelay() { pthread_setcancelstate(hosts_, nullptr); }
  CancellationDelay(const CancellationDelay&) = delete;
  CancellationDelay& operator=(const CancellationDelay&) = delete;

 private:
  int hosts_ = PTHREAD_CANCEL_ENABLE;
};

template <class Action>
cj_status guarded(const Action& action) noexcept {
  const CancellationDelay delay;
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

/// Throws if it is too small, or sets fields of a later release.
void check_execution(const cj_execution* how);

}  // namespace cj
