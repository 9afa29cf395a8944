#pragma once

#include "runtime/jit/kernel.h"

namespace cj::bench {

/// Random tensors for a dense problem, which any of its kernels can run on. They are spread on the GPU from a short
/// sample, since filling them on the host would take far longer than the timing.
class Operands {
 public:
  Operands(const Problem& problem, const cuda::Device& device);

  void* pointer(std::string_view name) const;
  /// Prepares the kernel, and returns what enqueues a run of it.
  std::function<void()> bind(const std::shared_ptr<const Kernel>& kernel, void* stream) const;

  /// Fills the first output with NaN.
  void erase_result() const;
  /// Its bytes, which are then erased.
  std::string take_result() const;
  /// The norm of the difference between two results, over that of the second.
  double difference(const std::string& result, const std::string& expected) const;

 private:
  void fill(size_t argument, const std::string& sample) const;

  const std::vector<Argument>& arguments_;
  const cuda::Device& device_;
  size_t result_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace cj::bench
