// The CUDA driver, which is loaded on first use. It is declared here so that the build needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace cj::cuda {

struct Driver {
  using Result = int;
  using Handle = void*;  // a context, module, function, pool, stream, event, graph or node
  using Pointer = std::uint64_t;
  static constexpr Result no_binary_for_gpu = 209;

  struct PoolProperties {
    int pinned = 1, handle_types = 0, on_device = 1, device;
    std::array<std::uint64_t, 9> unused{};
  };

  struct KernelNode {
    Handle function;
    std::array<unsigned, 3> blocks, threads;
    unsigned shared_bytes;
    void** parameters;
    std::array<void*, 3> unused{};
  };

  /// Throws an error that names the action, as in "launch a kernel".
  void check(Result result, const char* action) const;

  int version;  // 1000 times the major number, plus 10 times the minor
  int devices;

  Result (*get_error_string)(Result, const char**);
  Result (*device_get)(int*, int ordinal);
  Result (*device_get_attribute)(int*, int attribute, int device);
  Result (*device_get_name)(char*, int size, int device);
  Result (*primary_context_retain)(Handle*, int device);
  Result (*context_push)(Handle);
  Result (*context_pop)(Handle*);
  Result (*context_synchronize)();
  Result (*context_get_device)(int*);
  Result (*module_load)(Handle*, const void* image);
  Result (*module_unload)(Handle);
  Result (*module_get_function)(Handle*, Handle module, const char* name);
  Result (*function_set_attribute)(Handle, int attribute, int value);
  Result (*launch)(Handle function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                   Handle stream, void** parameters, void** extra);
  Result (*stream_synchronize)(Handle);
  Result (*stream_id)(Handle, unsigned long long*);
  Result (*stream_is_capturing)(Handle, int* status);
  Result (*exchange_capture_mode)(int*);
  Result (*allocate)(Pointer*, std::size_t);
  Result (*free)(Pointer);
  Result (*pool_create)(Handle*, const PoolProperties*);
  Result (*pool_set_attribute)(Handle, int attribute, void* value);
  Result (*allocate_on_stream)(Pointer*, std::size_t, Handle pool, Handle stream);
  Result (*free_on_stream)(Pointer, Handle stream);
  Result (*copy_to_device)(Pointer, const void*, std::size_t);
  Result (*copy_to_host)(void*, Pointer, std::size_t);
  Result (*copy_on_stream)(Pointer to, Pointer from, std::size_t, Handle stream);
  Result (*event_create)(Handle*, unsigned flags);
  Result (*event_destroy)(Handle);
  Result (*event_record)(Handle, Handle stream);
  Result (*event_milliseconds)(float*, Handle start, Handle end);
  Result (*event_query)(Handle);
  Result (*graph_create)(Handle*, unsigned flags);
  Result (*graph_destroy)(Handle);
  Result (*graph_add_kernel)(Handle* node, Handle graph, const Handle* earlier, std::size_t count, const KernelNode*);
  Result (*graph_instantiate)(Handle* executable, Handle graph, unsigned long long flags);
  Result (*executable_destroy)(Handle);
  Result (*executable_set_kernel)(Handle, Handle node, const KernelNode*);
  Result (*executable_launch)(Handle, Handle stream);
  Result (*encode_tiled)(void* map, int type, unsigned rank, Pointer, const std::uint64_t* extents,
                         const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                         int interleave, int swizzle, int l2_promotion, int filling);
  Result (*encode_im2col)(void* map, int type, unsigned rank, Pointer, const std::uint64_t* extents,
                          const std::uint64_t* strides, const int* lower_corner, const int* upper_corner,
                          unsigned channels, unsigned pixels, const std::uint32_t* steps, int interleave, int swizzle,
                          int l2_promotion, int filling);
};

/// Throws an error that says what to install, if there is no driver or no device.
const Driver& driver();

}  // namespace cj::cuda
