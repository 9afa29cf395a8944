#pragma once

#include <convjit/convjit.h>

#include <span>

#include "compiler/cuda/source.h"
#include "runtime/cuda/device.h"

namespace cj::cuda {

/// A program's functions on one device. Their code is never unloaded: a stream or a graph may still hold it.
class Module {
 public:
  /// `label` names it in the disk cache.
  Module(const ir::Program& program, const Device& device, int generation, const std::string& label);

  /// Enqueues the stages of a phase, and waits for them if `how` is null. Scratch is the last pointer.
  /// Unless `seconds` is empty, it waits for each stage and puts its time there.
  void run(ir::Phase phase, std::span<void*> pointers, size_t scratch_bytes, const cj_execution* how,
           std::span<double> seconds) const;
  const Device& device() const { return device_; }
  size_t bytes() const { return stages_.size() * 2 * sizeof(Stage); }

 private:
  struct Stage {
    Launch launch;
    Driver::Handle function, narrow_function;
  };
  static void launch(const Stage& stage, std::span<void* const> pointers, Driver::Handle stream);

  const Device& device_;
  std::vector<Stage> stages_;
};

}  // namespace cj::cuda
