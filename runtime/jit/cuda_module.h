#pragma once

#include <convjit/convjit.h>

#include "runtime/cuda/launches.h"
#include "runtime/cuda/lease.h"

namespace cj::cuda {

/// The stages of a program or a model, on one device.
class Module {
 public:
  /// `label` names it in the disk cache.
  Module(const ir::Program& program, const Device& device, const std::string& isa, const std::string& label);
  /// A run of this one is a single graph, unless the caller is capturing their own.
  Module(const Device& device, std::vector<LoadedStage> stages, Lease::Needs memory)
      : Module(device, std::move(stages), std::move(memory), true) {}

  /// Enqueues the stages of a phase, and waits for them if `how` is null. It lends the pointer numbered `scratch`
  /// if that is null. Unless `seconds` is empty, it waits for each stage and puts its time there.
  void run(ir::Phase phase, std::span<void*> pointers, size_t scratch, size_t scratch_bytes, const cj_execution* how,
           std::span<double> seconds) const;
  const Device& device() const { return device_; }
  const std::vector<LoadedStage>& stages() const { return stages_; }
  size_t bytes() const;
  /// For the packing of a model's own weights, which allocates and waits, and so would spoil the caller's graph.
  void forbid_capture(const cj_execution* how) const;

 private:
  Module(const Device& device, std::vector<LoadedStage> stages, Lease::Needs memory, bool is_graph);
  void enqueue_stages(ir::Phase phase, std::span<void* const> pointers, Driver::Handle stream,
                      std::span<double> seconds) const;
  void enqueue_graph(std::span<void* const> pointers, Driver::Handle stream) const;

  const Device& device_;
  std::vector<LoadedStage> stages_;
  bool is_graph_;
  mutable Lease lease_;
  mutable Mutex mutex_;
  mutable std::map<std::uint64_t, Graph> graphs_;  // by stream, since the launches of one graph never overlap
};

}  // namespace cj::cuda
