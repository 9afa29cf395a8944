#include "runtime/jit/cuda_module.h"

#include <fmt/format.h>

#include <bit>
#include <map>

#include "runtime/host/disk_cache.h"
#include "runtime/host/fork.h"
#include "runtime/jit/backends.h"

namespace cj::cuda {
namespace {

/// Kernels with the same source share their code. So one that a caller's graph keeps forever is loaded only once.
std::shared_ptr<void> code_of(const std::string& source, const Device& device, const std::string& isa,
                              const std::string& label) {
  static Mutex mutex;
  static auto* const modules = new std::map<std::string, std::weak_ptr<void>>;  // exit handlers may still compile
  const std::string key = fmt::format("{} {} {}", device.number, isa, digest(source));
  if (const std::scoped_lock lock(mutex); std::shared_ptr<void> known = (*modules)[key].lock()) return known;

  const Driver& api = driver();
  const Binary binary = cuda_binary(source, isa, api.version / 1000, label);
  Driver::Handle module = nullptr;
  Driver::Result result = api.module_load(&module, binary.cubin.data());
  // A CUBIN serves one major architecture. For a later one, the driver compiles the PTX.
  if (result == Driver::no_binary_for_gpu) result = api.module_load(&module, binary.ptx.c_str());
  api.check(result, "load a kernel");
  std::shared_ptr<void> code(
      module, [&device](Driver::Handle own) { aside_from_streams(device, [&] { driver().module_unload(own); }); });
  const std::scoped_lock lock(mutex);
  std::erase_if(*modules, [](const auto& entry) { return entry.second.expired(); });
  (*modules)[key] = code;
  return code;
}

std::vector<LoadedStage> load(const ir::Program& program, const Device& device, const std::string& isa,
                              const std::string& label) {
  Source source = write_source(program);
  if (source.launches.empty()) return {};
  const Driver& api = driver();
  const Entered entered(device);
  const std::shared_ptr<void> code = code_of(source.text, device, isa, label);
  std::vector<LoadedStage> stages;
  for (Launch& launch : source.launches) {
    const auto find = [&](const std::string& name) {
      Driver::Handle function = nullptr;
      api.check(api.module_get_function(&function, code.get(), name.c_str()), "find a kernel");
      if (launch.must_ask_for_shared_memory())
        api.check(
            api.function_set_attribute(function, Launch::shared_bytes_attribute, static_cast<int>(launch.shared_bytes)),
            "reserve shared memory");
      return function;
    };
    const Driver::Handle function = find(launch.function), narrow_function = find(launch.narrow_function);
    stages.push_back({std::move(launch), function, narrow_function, code});
  }
  return stages;
}

Lease::Needs with_code(Lease::Needs needs, const std::vector<LoadedStage>& stages) {
  for (const LoadedStage& stage : stages) needs.push_back(stage.code);
  return needs;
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
    if (device_.scratch_pool) {
      driver().free_on_stream(memory_, stream_);
      return;
    }
    driver().stream_synchronize(stream_);
    driver().free(memory_);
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

Module::Module(const ir::Program& program, const Device& device, const std::string& isa, const std::string& label)
    : Module(device, load(program, device, isa, label), {}, false) {}

Module::Module(const Device& device, std::vector<LoadedStage> stages, Lease::Needs memory, bool is_graph)
    : device_(device),
      stages_(std::move(stages)),
      is_graph_(is_graph),
      lease_(device, with_code(std::move(memory), stages_)) {}

// The cache's limit is all that bounds the loaded code. A model's steps count theirs themselves.
size_t Module::bytes() const {
  constexpr size_t usual_code = 32 << 10;
  return stages_.size() * (2 * sizeof(LoadedStage) + (is_graph_ ? 0 : usual_code));
}

void Module::forbid_capture(const cj_execution* how) const {
  const Entered entered(device_);
  if (how && is_capturing(how->stream))
    fail(Fault::invalid,
         "a model cannot pack its weights while the stream is being captured; prepare or run it before");
}

void Module::enqueue_graph(std::span<void* const> pointers, Driver::Handle stream) const {
  constexpr size_t most_streams = 16;
  const std::uint64_t id = id_of(stream);
  const std::scoped_lock lock(mutex_);
  if (graphs_.size() == most_streams && !graphs_.contains(id)) graphs_.erase(graphs_.begin());
  graphs_.try_emplace(id, device_, stages_, pointers).first->second.enqueue(pointers, stream);
}

void Module::enqueue_stages(ir::Phase phase, std::span<void* const> pointers, Driver::Handle stream,
                            std::span<double> seconds) const {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].launch.phase != phase) continue;
    const auto launch = [&] { enqueue(stages_[i], pointers, stream); };
    if (seconds.empty())
      launch();
    else
      seconds[i] = seconds_on_device(device_, launch, stream);
  }
}

void Module::run(ir::Phase phase, std::span<void*> pointers, size_t scratch, size_t scratch_bytes,
                 const cj_execution* how, std::span<double> seconds) const {
  const Entered entered(device_);
  const Driver::Handle stream = how ? how->stream : nullptr;
  const bool is_captured = how && is_capturing(stream);
  const StreamScratch lent(device_, pointers[scratch] ? 0 : scratch_bytes, stream);
  if (!pointers[scratch]) pointers[scratch] = lent.data();
  const auto keep_loaded = [&] {
    if (is_captured)
      lease_.extend_forever();
    else
      lease_.extend(stream);
  };
  try {
    if (is_graph_ && phase == ir::Phase::run && !is_captured && seconds.empty())
      enqueue_graph(pointers, stream);
    else
      enqueue_stages(phase, pointers, stream, seconds);
  } catch (...) {
    keep_loaded();  // some stages may be running
    throw;
  }
  if (how) return keep_loaded();
  driver().check(driver().stream_synchronize(stream), "run a kernel");
}

}  // namespace cj::cuda
