// Runs convjit's tasks on a session's own threads.
#pragma once

#include <mutex>

#include "runtime/bindings/onnxruntime/boundary.h"

namespace cj::ort {

/// A `cj_parallel_for`, whose context is an `OrtKernelContext`.
void in_pool(void* context, std::int64_t count, cj_task task, void* closure);

/// The interface does not tell how many threads a session has, so this counts those that come to a parallel loop.
class PoolSize {
 public:
  /// With the calling one, and at most one for each processor.
  int threads(const Ort::KernelContext& context);

 private:
  std::once_flag once_;
  int threads_ = 1;
};

}  // namespace cj::ort
