// Runs convjit's tasks on a session's own threads.
#pragma once

#include <atomic>
#include <mutex>

#include "runtime/bindings/onnxruntime/boundary.h"

namespace cj::ort {

/// A `cj_parallel_for`, whose context is an `OrtKernelContext`.
void in_pool(void* context, std::int64_t count, cj_task task, void* closure);

/// The interface does not tell how many threads a session has, so this counts those that come to a parallel loop. Other
/// runs may hold some of them, so a count that met one is repeated when a run is alone.
class PoolSize {
 public:
  /// Lasts as long as a part runs.
  class Run {
   public:
    explicit Run(PoolSize& pool) : pool_(pool) { ++pool_.runs_; }
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run() { --pool_.runs_; }

    /// With the calling one, and at most one for each processor.
    int threads(const Ort::KernelContext& context) const;

   private:
    PoolSize& pool_;
  };

 private:
  std::mutex counting_;
  std::atomic<int> runs_ = 0, threads_ = 0, counts_left_ = 4;
};

}  // namespace cj::ort
