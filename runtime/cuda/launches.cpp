#include "runtime/cuda/launches.h"

#include <algorithm>
#include <bit>
#include <memory_resource>

namespace cj::cuda {
namespace {

Driver::Result encode(void* to, const MapEncoding& map, Driver::Pointer tensor) {
  using Map = MapEncoding;
  if (!map.is_im2col) {
    return driver().encode_tiled(to, map.type, map.rank, tensor, map.extents.data(), map.byte_strides.data(),
                                 map.box.data(), map.steps.data(), Map::interleave, Map::swizzle, Map::l2_promotion,
                                 Map::filling);
  }
  return driver().encode_im2col(to, map.type, map.rank, tensor, map.extents.data(), map.byte_strides.data(),
                                map.lower_corner.data(), map.upper_corner.data(), map.box[0], map.box[1],
                                map.steps.data(), Map::interleave, Map::swizzle, Map::l2_promotion, Map::filling);
}

/// Hands `use` the stage with its parameters, and the function that their alignment allows.
template <class Use>
Driver::Result with_pointers(const LoadedStage& stage, std::span<void* const> pointers, const Use& use) {
  const Launch& launch = stage.launch;
  std::array<std::byte, 1024> room;  // enough for most launches to leave the heap alone
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  std::pmr::vector<Driver::Pointer> values(launch.parameters.size(), &memory);
  std::pmr::vector<void*> parameters(values.size(), nullptr, &memory);
  bool is_aligned = true;
  for (size_t i = 0; const auto& [argument, byte_offset, alignment, map] : launch.parameters) {
    values[i] = std::bit_cast<Driver::Pointer>(pointers[argument]) + byte_offset;
    parameters[i] = &values[i];
    is_aligned = values[i] % alignment == 0 && is_aligned;
    if (map) {
      parameters[i] = memory.allocate(MapEncoding::bytes, MapEncoding::alignment);
      if (const Driver::Result result = is_aligned ? encode(parameters[i], *map, values[i]) : 0) return result;
    }
    ++i;
  }
  return use(Driver::KernelNode{is_aligned ? stage.function : stage.narrow_function,
                                {static_cast<unsigned>(launch.tasks), 1, 1},
                                {static_cast<unsigned>(launch.threads), 1, 1},
                                static_cast<unsigned>(launch.shared_bytes),
                                parameters.data()});
}

/// The driver puts off the destruction of what is still running.
std::shared_ptr<void> owned(const Device& device, Driver::Handle handle, Driver::Result (*destroy)(Driver::Handle)) {
  return {handle, [&device, destroy](Driver::Handle own) { aside_from_streams(device, [&] { destroy(own); }); }};
}

}  // namespace

void enqueue(const LoadedStage& stage, std::span<void* const> pointers, Driver::Handle stream) {
  const auto launch = [&](const Driver::KernelNode& node) {
    return driver().launch(node.function, node.blocks[0], 1, 1, node.threads[0], 1, 1, node.shared_bytes, stream,
                           node.parameters, nullptr);
  };
  driver().check(with_pointers(stage, pointers, launch), "launch a kernel");
}

Graph::Graph(const Device& device, std::span<const LoadedStage> stages, std::span<void* const> pointers)
    : pointers_(pointers.begin(), pointers.end()) {
  const Driver& api = driver();
  aside_from_streams(device, [&] {
    Driver::Handle handle = nullptr;
    api.check(api.graph_create(&handle, 0), "make a graph");
    graph_ = owned(device, handle, api.graph_destroy);
    for (const LoadedStage& stage : stages) {
      if (stage.launch.phase != ir::Phase::run) continue;
      const auto add = [&](const Driver::KernelNode& node) {
        return api.graph_add_kernel(&handle, graph_.get(), nodes_.empty() ? nullptr : &nodes_.back().second,
                                    nodes_.empty() ? 0 : 1, &node);
      };
      api.check(with_pointers(stage, pointers, add), "make a graph");
      nodes_.emplace_back(&stage, handle);
    }
    api.check(api.graph_instantiate(&handle, graph_.get(), 0), "make a graph");
    executable_ = owned(device, handle, api.executable_destroy);
  });
}

void Graph::enqueue(std::span<void* const> pointers, Driver::Handle stream) {
  const Driver& api = driver();
  const auto has_moved = [&](const Launch::Parameter& one) {
    return pointers[one.argument] != pointers_[one.argument];
  };
  for (const auto& [stage, handle] : nodes_) {
    if (std::ranges::none_of(stage->launch.parameters, has_moved)) continue;
    const auto update = [&, handle = handle](const Driver::KernelNode& node) {
      return api.executable_set_kernel(executable_.get(), handle, &node);
    };
    const Driver::Result result = with_pointers(*stage, pointers, update);
    if (result != 0) std::ranges::fill(pointers_, nullptr);  // some nodes have changed, and some have not
    api.check(result, "update a graph");
  }
  std::ranges::copy(pointers, pointers_.begin());
  api.check(api.executable_launch(executable_.get(), stream), "launch a graph");
}

}  // namespace cj::cuda
