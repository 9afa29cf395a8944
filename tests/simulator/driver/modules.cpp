// Loading PTX, and launching its functions.
#include <cstring>

#include "tests/simulator/driver/exports.h"
#include "tests/simulator/driver/state.h"

namespace cj::simulator {
namespace {

unsigned most_shared_bytes() {
  return (state().generation == 75                                   ? 64
          : state().generation == 80                                 ? 163
          : state().generation % 10 == 0 && state().generation < 120 ? 227
                                                                     : 99)
         << 10;
}

CUresult module_load(CUmodule* handle, const void* image) {
  return guarded<Needs::context>([&](State& all) {
    const std::string_view text = static_cast<const char*>(image);
    require(!text.starts_with("\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU, "the simulator runs only PTX");
    const size_t target = text.find(".target sm_");
    require(target != std::string_view::npos, CUDA_ERROR_INVALID_IMAGE, "this is neither a CUBIN nor PTX");
    size_t digits = 0;
    const int generation = std::stoi(std::string(text.substr(target + 11, 4)), &digits);
    require(generation <= all.generation, CUDA_ERROR_INVALID_PTX, "the PTX is for a later GPU");
    require(generation == all.generation || text[target + 11 + digits] != 'a', CUDA_ERROR_INVALID_PTX,
            "the PTX is for an earlier GPU alone");
    Module& module = all.modules.emplace_back();
    for (auto& [name, entry] : split_entries(text)) module[name] = {std::move(entry), contexts.back()};
    *handle = reinterpret_cast<CUmodule>(&module);
    ++all.counters.loaded_modules;
  });
}
CUresult module_unload(CUmodule handle) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture_unless_relaxed();
    for (auto& [name, entry] : *reinterpret_cast<Module*>(handle)) entry = {.is_unloaded = true};
    --all.counters.loaded_modules;
  });
}
CUresult module_function(CUfunction* function, CUmodule handle, const char* name) {
  return guarded<Needs::context>([&](State&) {
    Module& module = *reinterpret_cast<Module*>(handle);
    require(module.contains(name), CUDA_ERROR_NOT_FOUND, "the module has no such function");
    *function = reinterpret_cast<CUfunction>(&module[name]);
  });
}
CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return guarded<Needs::context>([&](State&) {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                static_cast<unsigned>(value) <= most_shared_bytes(),
            CUDA_ERROR_INVALID_VALUE, "a function cannot have that");
    reinterpret_cast<Entry*>(function)->shared_limit = value;
  });
}

CUresult launch(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream, void** parameters,
                void**) {
  return guarded<Needs::context>([&](State& all) {
    queue_of(stream).push_back(
        work_of({function, blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared_bytes, parameters}));
    ++all.counters.launches;
  });
}

}  // namespace

Exports module_exports() {
  return {
      EXPORT(cuModuleLoadData, 2000, module_load),     EXPORT(cuModuleGetFunction, 2000, module_function),
      EXPORT(cuFuncSetAttribute, 9000, set_attribute), EXPORT(cuLaunchKernel, 4000, launch),
      EXPORT(cuModuleUnload, 2000, module_unload),
  };
}

}  // namespace cj::simulator

LINKED(cuModuleLoadData, module_load);
LINKED(cuModuleUnload, module_unload);
LINKED(cuModuleGetFunction, module_function);
LINKED(cuFuncSetAttribute, set_attribute);
LINKED(cuLaunchKernel, launch);
