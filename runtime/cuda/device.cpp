#include "runtime/cuda/device.h"

#include <array>
#include <bit>
#include <map>

#include "compiler/cuda/architecture.h"
#include "compiler/support/error.h"
#include "runtime/host/fork.h"

namespace cj::cuda {
namespace {

enum Attribute {
  multiprocessor_count = 16,
  l2_cache_size = 38,
  capability_major = 75,
  capability_minor = 76,
  memory_pools_supported = 115
};

int handle_of(int number) {
  int handle = 0;
  driver().check(driver().device_get(&handle, number), "find a device");
  return handle;
}

// The device's own pool gives all its memory back at each synchronisation, and other libraries share its settings.
Driver::Handle new_pool(const Device& device) {
  constexpr int release_threshold = 4;
  std::uint64_t kept_bytes = 512 << 20;
  const Driver::PoolProperties properties{.device = device.number};
  const Entered entered(device);
  Driver::Handle pool = nullptr;
  driver().check(driver().pool_create(&pool, &properties), "make a memory pool");
  driver().check(driver().pool_set_attribute(pool, release_threshold, &kept_bytes), "make a memory pool");
  return pool;
}

Device open(int number) {
  const Driver& api = driver();
  const int handle = handle_of(number);
  const auto ask = [&](Attribute attribute) {
    int value = 0;
    api.check(api.device_get_attribute(&value, attribute, handle), "describe a device");
    return value;
  };
  std::array<char, 256> name{};
  api.check(api.device_get_name(name.data(), name.size() - 1, handle), "describe a device");
  Device device{number, name.data(), gpu_of(10 * ask(capability_major) + ask(capability_minor)), ask(l2_cache_size)};
  device.gpu.multiprocessors = ask(multiprocessor_count);
  api.check(api.primary_context_retain(&device.context, handle), "open a device");
  if (ask(memory_pools_supported) != 0) device.scratch_pool = new_pool(device);
  return device;
}

bool has_bytes(const void* memory, const void* host, size_t bytes) {
  if (bytes > 0 && !(memory && host)) fail(Fault::invalid, "the {} memory of a copy is null", host ? "device" : "host");
  return bytes > 0;
}

}  // namespace

int Device::current_number() {
  int handle = 0;
  if (driver().context_get_device(&handle) != 0) return 0;
  int number = driver().devices - 1;
  while (number > 0 && handle_of(number) != handle) --number;
  return number;
}

const Device& Device::numbered(std::int64_t number) {
  if (number < 0 || number >= driver().devices)
    fail(Fault::invalid, "there is no device {}: the CUDA driver finds {}", number, driver().devices);
  static Mutex mutex;
  static auto* const devices = new std::map<std::int64_t, Device>;  // exit handlers may still run kernels
  const std::scoped_lock lock(mutex);
  if (!devices->contains(number)) devices->emplace(number, open(static_cast<int>(number)));
  return devices->at(number);
}

Entered::Entered(const Device& device) { driver().check(driver().context_push(device.context), "enter a context"); }

Entered::~Entered() {
  Driver::Handle left = nullptr;
  driver().context_pop(&left);
}

void aside_from_streams(const Device& device, const std::function<void()>& calls) {
  if (driver().context_push(device.context) != 0) return;
  constexpr int relaxed = 2;
  int mode = relaxed;
  driver().exchange_capture_mode(&mode);
  const auto leave = [](int* earlier) {
    Driver::Handle left = nullptr;
    driver().exchange_capture_mode(earlier);
    driver().context_pop(&left);
  };
  const std::unique_ptr<int, decltype(leave)> scope(&mode, leave);
  calls();
}

void* allocate(const Device& device, size_t bytes) {
  if (bytes == 0) return nullptr;
  const Entered entered(device);
  Driver::Pointer memory = 0;
  driver().check(driver().allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes).c_str());
  return std::bit_cast<void*>(memory);
}

void release(const Device& device, void* memory) noexcept {
  Driver::Handle left = nullptr;
  if (!memory || driver().context_push(device.context) != 0) return;
  driver().context_synchronize();
  driver().free(std::bit_cast<Driver::Pointer>(memory));
  driver().context_pop(&left);
}

std::shared_ptr<void> owned_memory(const Device& device, size_t bytes) {
  return {allocate(device, bytes), [&device](void* memory) { release(device, memory); }};
}

std::shared_ptr<void> unguarded_memory(const Device& device, size_t bytes) {
  return {allocate(device, bytes), [&device](void* memory) {
            if (memory) aside_from_streams(device, [&] { driver().free(std::bit_cast<Driver::Pointer>(memory)); });
          }};
}

void upload(const Device& device, void* memory, const void* host, size_t bytes) {
  if (!has_bytes(memory, host, bytes)) return;
  const Entered entered(device);
  driver().check(driver().copy_to_device(std::bit_cast<Driver::Pointer>(memory), host, bytes), "copy to the device");
  // From pageable memory, the copy returns once the bytes are staged.
  driver().check(driver().stream_synchronize(nullptr), "copy to the device");
}

void download(const Device& device, void* host, const void* memory, size_t bytes) {
  if (!has_bytes(memory, host, bytes)) return;
  const Entered entered(device);
  driver().check(driver().copy_to_host(host, std::bit_cast<Driver::Pointer>(memory), bytes), "copy from the device");
}

void enqueue_copy(const Device& device, void* to, const void* from, size_t bytes, Driver::Handle stream, bool waits) {
  if (bytes == 0) return;
  const Entered entered(device);
  driver().check(
      driver().copy_on_stream(std::bit_cast<Driver::Pointer>(to), std::bit_cast<Driver::Pointer>(from), bytes, stream),
      "copy on the device");
  if (waits) driver().check(driver().stream_synchronize(stream), "copy on the device");
}

std::uint64_t id_of(Driver::Handle stream) {
  unsigned long long id = 0;
  driver().check(driver().stream_id(stream, &id), "use the stream");
  return id;
}

bool is_capturing(Driver::Handle stream) {
  int status = 0;
  driver().check(driver().stream_is_capturing(stream, &status), "use the stream");
  return status != 0;
}

double seconds_on_device(const Device& device, const std::function<void()>& enqueue, Driver::Handle stream) {
  const Driver& api = driver();
  const Entered entered(device);
  const auto new_event = [&] {
    Driver::Handle event = nullptr;
    api.check(api.event_create(&event, 0), "make an event");
    return std::shared_ptr<void>(event, api.event_destroy);
  };
  const std::shared_ptr<void> start = new_event(), end = new_event();
  api.check(api.event_record(start.get(), stream), "record an event");
  enqueue();
  api.check(api.event_record(end.get(), stream), "record an event");
  api.check(api.stream_synchronize(stream), "run a kernel");
  float milliseconds = 0;
  api.check(api.event_milliseconds(&milliseconds, start.get(), end.get()), "read an event");
  return milliseconds / 1e3;
}

}  // namespace cj::cuda
