// Code and memory that enqueued work needs. They outlive their lease until that work is done.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/host/fork.h"

namespace cj::cuda {

class Lease {
 public:
  using Needs = std::vector<std::shared_ptr<const void>>;

  // Both also let go of what earlier leases left, if its work is done by now.
  Lease(const Device& device, Needs needs);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  /// Until the stream has done all that it has now. The device's context is current.
  void extend(Driver::Handle stream);
  /// As for a caller's graph, which may be launched at any time.
  void extend_forever();

 private:
  struct Terms {
    const Device* device;
    Needs needs;
    std::map<std::uint64_t, Driver::Handle> events{};  // by stream
    bool is_forever = false;

    void drop_reached_events();
  };

  static void collect(std::list<Terms> more);

  Mutex mutex_;
  std::list<Terms> terms_;  // one, which the destructor can then pass on without allocating
};

}  // namespace cj::cuda
