#include "runtime/cuda/module.h"

#include <fmt/format.h>

#include <bit>
#include <map>
#include <memory_resource>
#include <mutex>

#include "compiler/library.h"
#include "runtime/disk_cache.h"

namespace cj::cuda {
namespace {

/// Tells one compiler from another without loading it, which would take longer than all the rest of a hit.
std::string stamp_of(const std::string& path) {
  std::error_code ignored;
  return fmt::format("{} {}", std::filesystem::file_size(path, ignored),
                     std::filesystem::last_write_time(path, ignored).time_since_epoch().count());
}

/// Loads each source once, so that a kernel which left the cache and returns takes no more memory.
Driver::Handle module_of(const std::string& source, const Device& device, int generation, const std::string& label) {
  static std::mutex mutex;
  static auto* const modules = new std::map<std::string, Driver::Handle>;  // exit handlers may still compile
  const std::string key = fmt::format("{} {} {}", device.number, generation, digest(source));
  if (const std::scoped_lock lock(mutex); modules->contains(key)) return modules->at(key);

  const Driver& api = driver();
  const Binary binary = cached_binary(source, generation, api.version, label);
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
    driver().check(device.has_memory_pools ? driver().allocate_on_stream(&memory_, bytes, stream)
                                           : driver().allocate(&memory_, bytes),
                   "allocate scratch");
  }
  ~StreamScratch() {
    if (memory_ == 0) return;
    if (!device_.has_memory_pools) driver().stream_synchronize(stream_);
    device_.has_memory_pools ? driver().free_on_stream(memory_, stream_) : driver().free(memory_);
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

Binary cached_binary(const std::string& source, int generation, int driver_version, const std::string& label) {
  const DiskCache cache = DiskCache::from_environment();
  const int driver_major = driver_version / 1000;
  const std::string key = fmt::format("{}\n{}\n{}\n{}", fmt::join(compiler_flags(generation), " "),
                                      environment(nvrtc_variable), driver_major, source);
  enum Field { description, compiler_path, compiler_stamp, cubin, ptx, count };
  if (auto entry = cache.find(key);
      entry && entry->size() == count && (*entry)[compiler_stamp] == stamp_of((*entry)[compiler_path]))
    return {std::move((*entry)[cubin]), std::move((*entry)[ptx]), ""};

  const Compiler& nvrtc = compiler(driver_major);
  if (nvrtc.major > driver_major) {
    fail(Fault::unsupported,
         "the CUDA driver is too old: it has CUDA {0}, and NVRTC has {1}; install a driver for CUDA {1}, or name the "
         "NVRTC of CUDA {0} in {2}",
         driver_major, nvrtc.major, nvrtc_variable);
  }
  Binary binary = compile(source, generation);
  cache.store(key, {label, nvrtc.path, stamp_of(nvrtc.path), binary.cubin, binary.ptx});
  return binary;
}

Module::Module(const ir::Program& program, const Device& device, int generation, const std::string& label)
    : device_(device) {
  Source source = write_source(program);
  if (source.launches.empty()) return;
  const Driver& api = driver();
  const Entered entered(device);
  const Driver::Handle module = module_of(source.text, device, generation, label);
  for (Launch& launch : source.launches) {
    const auto find = [&](const std::string& name) {
      constexpr int most_dynamic_shared_bytes = 8, without_asking = 48 << 10;
      Driver::Handle function = nullptr;
      api.check(api.module_get_function(&function, module, name.c_str()), "find a kernel");
      if (launch.shared_bytes > without_asking)
        api.check(
            api.function_set_attribute(function, most_dynamic_shared_bytes, static_cast<int>(launch.shared_bytes)),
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
  std::pmr::vector<void*> parameters(values.size(), &memory);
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

void Module::run(ir::Phase phase, std::span<void*> pointers, size_t scratch_bytes, const cj_execution* how) const {
  const Entered entered(device_);
  const Driver::Handle stream = how ? how->stream : nullptr;
  const StreamScratch lent(device_, pointers.back() ? 0 : scratch_bytes, stream);
  if (!pointers.back()) pointers.back() = lent.data();
  for (const Stage& stage : stages_) {
    if (stage.launch.phase == phase) launch(stage, pointers, stream);
  }
  if (!how) driver().check(driver().stream_synchronize(stream), "run a kernel");
}

}  // namespace cj::cuda
