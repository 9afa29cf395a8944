// A part of a session's graph, as the one node that ONNX Runtime calls in its place.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "runtime/bindings/onnxruntime/draft.h"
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
  struct Key {
    std::vector<convjit::Model::Shape> shapes;
    int threads;  // or 0 if the options give them
    bool operator==(const Key&) const = default;
  };

  void compute(const Ort::KernelContext& context);
  convjit::Kernel kernel_for(const Key& key, const Ort::KernelContext& context);
  std::optional<convjit::Kernel> find(const Key& key);

  Settings& settings_;
  Draft draft_;                              // it lacks its constants until the first run
  std::vector<size_t> inputs_;               // the model's, as positions among the fused node's
  std::map<size_t, std::string> constants_;  // the fused node's other inputs, by position
  std::mutex compiling_, finding_;
  std::list<std::pair<Key, convjit::Kernel>> kernels_;  // the latest to be used first
};

}  // namespace cj::ort
