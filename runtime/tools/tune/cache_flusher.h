#pragma once

#include "runtime/jit/kernel.h"
#include "runtime/options/options.h"

namespace cj::tune {

/// Pages that have been touched, on the GPU of `kernel` if it has one.
std::shared_ptr<void> memory_for(const Kernel& kernel, size_t bytes);

/// Leaves the caches as the other layers of a network would: the filter far away, and the inputs just written.
class CacheFlusher {
 public:
  /// The network touches `network_bytes` between two runs of a layer.
  CacheFlusher(const Kernel& kernel, const Target& target, double network_bytes);

  /// On a GPU it only enqueues, which also hides the launch of what follows.
  void flush_caches(const Kernel& kernel, const std::vector<void*>& pointers) const;

 private:
  int64_t threads_;
  size_t cache_bytes_, sweep_bytes_;  // of one core's second cache, or of a GPU's
  bool outgrows_last_cache_;
  std::shared_ptr<void> sweep_;
};

}  // namespace cj::tune
