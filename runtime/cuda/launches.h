// Enqueues kernels, one by one or as a graph.
#pragma once

#include <span>
#include <vector>

#include "compiler/cuda/source.h"
#include "runtime/cuda/device.h"

namespace cj::cuda {

struct LoadedStage {
  Launch launch;
  Driver::Handle function, narrow_function;
  std::shared_ptr<const void> code;  // keeps those loaded
};

void enqueue(const LoadedStage& stage, std::span<void* const> pointers, Driver::Handle stream);

/// The stages of a run, one after another, for a single launch. One thread at a time may use it.
class Graph {
 public:
  Graph(const Device& device, std::span<const LoadedStage> stages, std::span<void* const> pointers);

  /// It first updates the nodes that read a pointer which differs from the last time's.
  void enqueue(std::span<void* const> pointers, Driver::Handle stream);

 private:
  std::vector<std::pair<const LoadedStage*, Driver::Handle>> nodes_;
  std::vector<void*> pointers_;
  std::shared_ptr<void> graph_, executable_;
};

}  // namespace cj::cuda
