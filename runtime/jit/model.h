// Compiles a whole model to one kernel.
#pragma once

#include <atomic>
#include <set>

#include "runtime/host/fork.h"
#include "runtime/jit/specializer.h"
#include "templates/graph/lower/program.h"
#include "templates/graph/model.h"

namespace cj {

/// A model's `packed`, for the calls that bring none. Kernels with the same id share it, and the first call fills it.
class SharedPacked {
 public:
  void* filled_by(const Kernel& kernel, const cj_execution* how);

 private:
  struct Free {
    void operator()(void* memory) const;
  };
  Mutex mutex_;
  std::unique_ptr<void, Free> memory_;
  std::atomic<bool> is_filled_ = false;
};

/// What a model's kernel has beside its code.
struct ModelParts {
  struct Layer {
    std::string origin, problem, schedule;
    double operations;
    bool has_text;  // `cj_compile` takes the problem
    ir::Phase phase;
    std::set<size_t> sources;  // the earlier layers that have written to the memory that it reads
    size_t first_stage, end_stage;
  };
  std::vector<Layer> layers;
  std::vector<graph::Array> literals;    // the program's last arguments; only the first serves a run
  std::shared_ptr<SharedPacked> packed;  // null if the model has constant inputs
};

/// A model's kernel, but for its code.
struct PlannedModel {
  std::shared_ptr<Kernel> kernel;
  std::shared_ptr<ModelParts> parts;
  ir::Program program;
};

/// Any number of threads may compile it.
class Network {
 public:
  /// Throws if it has operators that are not supported.
  explicit Network(graph::Model sorted);

  const graph::Model& model() const { return model_; }
  /// Throws if it leaves any extent open.
  graph::Shape declared_shape(size_t input) const;
  PlannedModel plan(const std::vector<graph::Shape>& shapes, const Options& options) const;
  std::shared_ptr<const Kernel> compile(const std::vector<graph::Shape>& shapes, const Options& options) const;

 private:
  const graph::Model model_;
  mutable Mutex mutex_;
  mutable std::map<std::uint64_t, std::weak_ptr<SharedPacked>> packed_;
  mutable std::vector<std::uint64_t> first_forms_;  // of each convolution's filter, which later shapes try to share
};

}  // namespace cj
