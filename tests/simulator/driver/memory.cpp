// Allocating and copying global memory, and describing its tensors to the copy engine.
#include <cstring>

#include "tests/simulator/driver/exports.h"
#include "tests/simulator/driver/state.h"
#include "tests/simulator/tensor_map.h"

namespace cj::simulator {
namespace {

CUresult allocate(CUdeviceptr* memory, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    forbid_capture();
    *memory = all.memory.allocate(bytes);
    ++all.counters.allocations;
  });
}
CUresult release(CUdeviceptr memory) {
  return guarded<Needs::context>([&](State& all) { all.memory.release(memory); });
}
CUresult pool_create(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return guarded<Needs::start>([&](State& all) {
    const CUmemPoolProps only{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    require(std::memcmp(properties, &only, sizeof only) == 0, CUDA_ERROR_NOT_SUPPORTED, "there is no such pool");
    *pool = reinterpret_cast<CUmemoryPool>(&all.pools.emplace_back());
  });
}
CUresult pool_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return guarded<Needs::start>([&](State&) {
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED, "a pool cannot have that");
    *reinterpret_cast<cuuint64_t*>(pool) = *static_cast<cuuint64_t*>(value);
  });
}
CUresult allocate_on_stream(CUdeviceptr* memory, size_t bytes, CUmemoryPool pool, CUstream) {
  return pool ? allocate(memory, bytes) : CUDA_ERROR_INVALID_VALUE;
}
CUresult release_on_stream(CUdeviceptr memory, CUstream stream) {
  return guarded<Needs::context>(
      [&](State& all) { queue_of(stream).emplace_back([&all, memory] { all.memory.release(memory); }); });
}
CUresult upload(CUdeviceptr to, const void* from, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    drain(nullptr);
    std::memcpy(all.memory.locate(to, bytes), from, bytes);
  });
}
CUresult download(void* to, CUdeviceptr from, size_t bytes) {
  return guarded<Needs::context>([&](State& all) {
    drain(nullptr);
    std::memcpy(to, all.memory.locate(from, bytes), bytes);
  });
}

CUresult copy_on_stream(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return guarded<Needs::context>([&](State& all) {
    queue_of(stream).emplace_back([=, &all] {
      std::memcpy(all.memory.locate(to, bytes), all.memory.locate(from, bytes), bytes);
      all.counters.sector_bytes += static_cast<std::int64_t>(2 * bytes);
    });
  });
}

CUresult encode_tiled(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion, CUtensorMapFloatOOBfill filling) {
  return guarded<Needs::context>([&](State&) {
    TensorMap map(type, {extents, rank}, strides, steps, address);
    map.set_box(box);
    map.store(to, interleave, swizzle, filling);
  });
}
CUresult encode_im2col(CUtensorMap* to, CUtensorMapDataType type, cuuint32_t rank, void* address,
                       const cuuint64_t* extents, const cuuint64_t* strides, const int* lower, const int* upper,
                       cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                       CUtensorMapFloatOOBfill filling) {
  return guarded<Needs::context>([&](State&) {
    TensorMap map(type, {extents, rank}, strides, steps, address);
    map.set_corners(lower, upper, channels, pixels);
    map.store(to, interleave, swizzle, filling);
  });
}

}  // namespace

Exports memory_exports() {
  return {
      EXPORT(cuMemAlloc, 3020, allocate),
      EXPORT(cuMemFree, 3020, release),
      EXPORT(cuMemPoolCreate, 11020, pool_create),
      EXPORT(cuMemPoolSetAttribute, 11020, pool_set_attribute),
      EXPORT(cuMemAllocFromPoolAsync, 11020, allocate_on_stream),
      EXPORT(cuMemFreeAsync, 11020, release_on_stream),
      EXPORT(cuMemcpyHtoD, 3020, upload),
      EXPORT(cuMemcpyDtoH, 3020, download),
      EXPORT(cuMemcpyDtoDAsync, 3020, copy_on_stream),
      EXPORT(cuTensorMapEncodeTiled, 12000, encode_tiled),
      EXPORT(cuTensorMapEncodeIm2col, 12000, encode_im2col),
  };
}

}  // namespace cj::simulator

LINKED(cuMemAlloc, allocate);
LINKED(cuMemFree, release);
LINKED(cuMemcpyHtoD, upload);
LINKED(cuMemcpyDtoH, download);
LINKED(cuTensorMapEncodeTiled, encode_tiled);
LINKED(cuTensorMapEncodeIm2col, encode_im2col);
