// A part of a session's graph, as the one node that ONNX Runtime calls in its place.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "runtime/bindings/onnxruntime/threads.h"

namespace cj::ort {

/// What the parts of one session share.
struct Settings {
  Ort::Logger logger;
  std::string options;  // convjit's
  bool has_threads = false, takes_all = false;
  PoolSize pool;
};

class Part : public OrtNodeComputeInfo {
 public:
  /// It copies what it needs of the graph, which does not last.
  Part(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, Settings& settings);

  static inline std::atomic<std::uint64_t> calls = 0;  // of all parts

 private:
  using Shapes = std::vector<convjit::Model::Shape>;
  void compute(const Ort::KernelContext& context);
  convjit::Kernel kernel_for(const Shapes& shapes, const Ort::KernelContext& context);
  std::optional<convjit::Kernel> find(const Shapes& shapes);

  Settings& settings_;
  const convjit::Model model_;
  std::mutex compiling_, finding_;
  std::list<std::pair<Shapes, convjit::Kernel>> kernels_;  // the latest to be used first
};

}  // namespace cj::ort
