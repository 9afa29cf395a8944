#include "runtime/jit/cuda_module.h"

#include <fmt/format.h>

#include <bit>
#include <map>
#include <memory_resource>

#include "runtime/host/disk_cache.h"
#include "runtime/host/fork.h"
#include "runtime/jit/backends.h"

namespace cj::cuda {
namespace {

/// Loads each source once, so that a kernel which left the cache and returns takes no more memory.
Driver::Handle module_of(const std::string& source, const Device& device, int generation, const std::string& label) {
  static Mutex mutex;
  static auto* const modules = new std::map<std::string, Driver::Handle>;  // exit handlers may still compile
  const std::string key = fmt::format("{} {} {}", device.number, generation, digest(source));
  if (const std::scoped_lock lock(mutex); modules->contains(key)) return modules->at(key);

  const Driver& api = driver();
  const Binary binary = cuda_binary(source, generation, api.version / 1000, label);
  Driver::Handle module = nullptr;
  Driver::Result result = api.module_load(&module, binary.cubin.data());
  // A CUBIN serves one major architecture. For a later one, the driver compiles the PTX.
  if (result == Driver::no_binary_for_gpu) result = api.module_load(&module, binary.ptx.c_str());
  api.check(result, "load a kernel");
  const std::scoped_lock lock(mutex);
  return modules->try_emplace(key, module).first->second;
}

/// Scratch that the stream gives back once the work before is done.
class StreamScratch {
 public:
  StreamScratch(const Device& device, size_t bytes, Driver::Handle stream) : device_(device), stream_(stream) {
    if (bytes == 0) return;
    driver().check(device.scratch_pool ? driver().allocate_on_stream(&memory_, bytes, device.scratch_pool, stream)
                                       : driver().allocate(&memory_, bytes),
                   "allocate scratch");
  }
  ~StreamScratch() {
    if (memory_ == 0) return;
    if (!device_.scratch_pool) driver().stream_synchronize(stream_);
    device_.scratch_pool ? driver().free_on_stream(memory_, stream_) : driver().free(memory_);
  }
  StreamScratch(const StreamScratch&) = delete;
  StreamScratch& operator=(const StreamScratch&) = delete;

  void* data() const { return std::bit_cast<void*>(memory_); }

 private:
  const Device& device_;
  Driver::Handle stream_;
  Driver::Pointer memory_ = 0;
};

}  // namespace

Module::Module(const ir::Program& program, const Device& device, int generation, const std::string& label)
    : device_(device) {
  Source source = write_source(program);
  if (source.launches.empty()) return;
  const Driver& api = driver();
  const Entered entered(device);
  const Driver::Handle module = module_of(source.text, device, generation, label);
  for (Launch& launch : source.launches) {
    const auto find = [&](const std::string& name) {
      Driver::Handle function = nullptr;
      api.check(api.module_get_function(&function, module, name.c_str()), "find a kernel");
      if (launch.must_ask_for_shared_memory())
        api.check(
            api.function_set_attribute(function, Launch::shared_bytes_attribute, static_cast<int>(launch.shared_bytes)),
            "reserve shared memory");
      return function;
    };
    const Driver::Handle function = find(launch.function), narrow_function = find(launch.narrow_function);
    stages_.push_back({std::move(launch), function, narrow_function});
  }
}

void Module::launch(const Stage& stage, std::span<void* const> pointers, Driver::Handle stream) {
  const Launch& launch = stage.launch;
  std::array<std::byte, 512> room;  // enough for most launches to leave the heap alone
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<Driver::Pointer> values(launch.parameters.size(), &memory);
  std::pmr::vector<void*> parameters(values.size(), nullptr, &memory);
  bool is_aligned = true;
  for (size_t i = 0; const auto& [argument, byte_offset, alignment] : launch.parameters) {
    values[i] = std::bit_cast<Driver::Pointer>(pointers[argument]) + byte_offset;
    parameters[i] = &values[i];
    is_aligned = values[i++] % alignment == 0 && is_aligned;
  }
  driver().check(driver().launch(is_aligned ? stage.function : stage.narrow_function, launch.tasks, 1, 1,
                                 launch.threads, 1, 1, launch.shared_bytes, stream, parameters.data(), nullptr),
                 "launch a kernel");
}

void Module::run(ir::Phase phase, std::span<void*> pointers, size_t scratch_bytes, const cj_execution* how,
                 std::span<double> seconds) const {
  const Entered entered(device_);
  const Driver::Handle stream = how ? how->stream : nullptr;
  const StreamScratch lent(device_, pointers.back() ? 0 : scratch_bytes, stream);
  if (!pointers.back()) pointers.back() = lent.data();
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].launch.phase != phase) continue;
    const auto enqueue = [&] { launch(stages_[i], pointers, stream); };
    seconds.empty() ? enqueue() : void(seconds[i] = seconds_on_device(device_, enqueue, stream));
  }
  if (!how) driver().check(driver().stream_synchronize(stream), "run a kernel");
}

}  // namespace cj::cuda
