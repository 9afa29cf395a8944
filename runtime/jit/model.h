// Compiles a whole model to one kernel. Each of its steps is a kernel too, so layers that are alike share their code,
// and so do a layer's strips, and new shapes compile only the steps that they change.
#pragma once

#include <atomic>
#include <set>

#include "runtime/host/fork.h"
#include "runtime/jit/packings.h"
#include "runtime/jit/specializer.h"
#include "templates/graph/lower/link.h"
#include "templates/graph/model.h"

namespace cj {

/// A model's `packed`, for the calls that bring none. Kernels with the same id share it, and the first call fills it.
class SharedPacked {
 public:
  void* filled_by(const Kernel& kernel, const cj_execution* how);

 private:
  Mutex mutex_;
  std::shared_ptr<void> memory_;
  std::atomic<bool> is_filled_ = false;
};

/// What a model's kernel has beside its code.
struct ModelParts {
  struct Layer {
    std::string origin, problem, schedule;
    ir::Phase phase;
    size_t calls = 0;          // a layer that is cut has one for each strip or chunk with this problem
    double operations = 0;     // of them all
    std::set<size_t> sources;  // the earlier layers that have written to the memory that it reads
    std::vector<size_t> stages;
  };
  std::vector<Layer> layers;
  std::vector<graph::Array> literals;    // the program's last arguments; only the first serves a run
  std::shared_ptr<void> device_pool;     // a GPU's copy of the first
  std::shared_ptr<SharedPacked> packed;  // null if the model has constant inputs

  std::span<const graph::Array> literals_for(ir::Phase phase) const {
    return std::span(literals).first(phase == ir::Phase::run ? 1 : literals.size());
  }
  /// A GPU's copies of the literals that only `prepare` reads. They must outlast it.
  using Uploads = std::vector<std::shared_ptr<void>>;
  /// Points `places` at the phase's literals, in memory that the kernel can read.
  Uploads place_literals(const Kernel& kernel, ir::Phase phase, std::span<void*> places, const cj_execution* how) const;
};

/// A model's kernel, but for its code.
struct PlannedModel {
  std::shared_ptr<Kernel> kernel;
  std::shared_ptr<ModelParts> parts;
  std::vector<PlannedKernel> steps;        // the distinct ones
  std::vector<graph::Linked::Call> calls;  // of those
};

/// Any number of threads may compile it.
class Network {
 public:
  /// Throws if it has operators that are not supported.
  explicit Network(graph::Model sorted);

  const graph::Model& model() const { return model_; }
  PlannedModel plan(const std::vector<graph::Shape>& shapes, const Options& options) const;
  /// Gives the kernel of a step. For a GPU, several threads call it at once.
  using Source = std::function<std::shared_ptr<const Kernel>(const Problem&, const Options&)>;
  std::shared_ptr<const Kernel> compile(const std::vector<graph::Shape>& shapes, const Options& options,
                                        const Source& source = specialize) const;

 private:
  struct Assembly;
  Assembly assemble(const std::vector<graph::Shape>& shapes, const Options& options, const Source& source,
                    bool is_parallel) const;

  const graph::Model model_;
  mutable Mutex mutex_;
  mutable std::map<std::pair<int, std::uint64_t>, std::weak_ptr<SharedPacked>> packed_;  // by device and id
  mutable std::vector<int64_t> first_lengths_;
  mutable Packings packings_;
};

}  // namespace cj
