#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compiler/target/target.h"
#include "runtime/cuda/driver.h"

namespace cj::cuda {

/// A GPU, with its primary context. Both last as long as the process.
struct Device {
  /// That of the thread's current context, or else 0.
  static int current_number();
  static const Device& numbered(std::int64_t number);

  int number;
  std::string name;
  Gpu gpu;
  std::int64_t l2_bytes;
  Driver::Handle context;
  Driver::Handle scratch_pool;  // null if the device has no pools
};

/// Makes a device's context current for a while, since the calling thread may have another or none.
class Entered {
 public:
  explicit Entered(const Device& device);
  ~Entered();
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
};

/// Runs calls that enqueue nothing, in the device's context. A capture elsewhere in the process would otherwise forbid
/// some of them. It does nothing if the driver has shut down.
void aside_from_streams(const Device& device, const std::function<void()>& calls);

/// Null for no bytes.
void* allocate(const Device& device, size_t bytes);
/// Waits for all streams, which may still use it.
void release(const Device& device, void* memory) noexcept;
/// The same, released with its last owner.
std::shared_ptr<void> owned_memory(const Device& device, size_t bytes);
/// The same without the waiting, for an owner that knows when the streams are done with it.
std::shared_ptr<void> unguarded_memory(const Device& device, size_t bytes);
// These two come after what the default stream has, and return when the bytes are there.
void upload(const Device& device, void* memory, const void* host, size_t bytes);
void download(const Device& device, void* host, const void* memory, size_t bytes);
void enqueue_copy(const Device& device, void* to, const void* from, size_t bytes, Driver::Handle stream = nullptr,
                  bool waits = false);

/// Unlike a handle, it is never that of another stream.
std::uint64_t id_of(Driver::Handle stream);
bool is_capturing(Driver::Handle stream);

/// How long the device takes over what `enqueue` puts on the stream.
double seconds_on_device(const Device& device, const std::function<void()>& enqueue, Driver::Handle stream = nullptr);

}  // namespace cj::cuda
