#include "runtime/bindings/onnxruntime/part.h"

#include <algorithm>

#include "runtime/bindings/onnxruntime/draft.h"

namespace cj::ort {
namespace {

/// Its inputs and outputs are in the order of the fused node's.
convjit::Model model_of(const Ort::ConstGraph& graph, const Ort::ConstNode& fused) {
  Draft draft(graph);
  // ONNX Runtime does not hold tensors to the shapes that a file declares for them.
  for (const Ort::ConstValueInfo& input : fused.GetInputs()) draft.add_input(input, false);
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    for (const Ort::ConstValueInfo& input : inputs_of(node)) {
      if (!draft.has(input) && input.IsConstantInitializer()) draft.add_constant(input);
    }
    draft.add_node(node);
  }
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) draft.add_output(output);
  if (draft.model().inputs().size() != fused.GetInputs().size()) throw std::logic_error("a part has lost an input");
  return draft.model();
}

}  // namespace

Part::Part(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, Settings& settings)
    : OrtNodeComputeInfo{api_version}, settings_(settings), model_(model_of(graph, fused)) {
  CreateState = [](OrtNodeComputeInfo* part, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = part;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* part, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<Part*>(part)->compute(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void Part::compute(const Ort::KernelContext& context) {
  Shapes shapes(context.GetInputCount());
  std::vector<const void*> inputs(shapes.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Ort::ConstValue input = context.GetInput(i);
    shapes[i] = input.GetTensorTypeAndShapeInfo().GetShape();
    inputs[i] = input.GetTensorRawData();
  }
  const convjit::Kernel kernel = kernel_for(shapes, context);
  std::vector<void*> outputs(context.GetOutputCount());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int argument = static_cast<int>(inputs.size() + i);
    outputs[i] =
        context.GetOutput(i, cj_argument_shape(kernel.handle(), argument), cj_argument_rank(kernel.handle(), argument))
            .GetTensorMutableRawData();
  }
  const cj_execution how{.size = sizeof how, .parallel_for = in_pool, .context = context.GetOrtKernelContext()};
  kernel.run(inputs, outputs, &how);
  calls.fetch_add(1, std::memory_order_relaxed);
}

std::optional<convjit::Kernel> Part::find(const Shapes& shapes) {
  const std::scoped_lock lock(finding_);
  const auto found = std::ranges::find(kernels_, shapes, &std::pair<Shapes, convjit::Kernel>::first);
  if (found == kernels_.end()) return std::nullopt;
  kernels_.splice(kernels_.begin(), kernels_, found);
  return found->second;
}

convjit::Kernel Part::kernel_for(const Shapes& shapes, const Ort::KernelContext& context) {
  constexpr size_t most_shapes = 64, most_packings = 4;
  if (const std::optional<convjit::Kernel> known = find(shapes)) return *known;
  const std::scoped_lock one_at_a_time(compiling_);
  if (const std::optional<convjit::Kernel> known = find(shapes)) return *known;
  const std::string threads =
      settings_.has_threads ? "" : " threads=" + std::to_string(settings_.pool.threads(context));
  convjit::Kernel kernel = model_.compile(shapes, settings_.options + threads);
  log(settings_.logger, ORT_LOGGING_LEVEL_WARNING, cj_last_notes());
  log(settings_.logger, ORT_LOGGING_LEVEL_VERBOSE,
      "compiled " + std::string(kernel.problem()) + settings_.options + threads);

  const std::scoped_lock lock(finding_);
  kernels_.emplace_front(shapes, kernel);
  std::set<std::uint64_t> packings;
  auto end = kernels_.begin();
  for (size_t kept = 0; end != kernels_.end() && kept < most_shapes; ++kept, ++end) {
    if (packings.insert(end->second.packed_id()); packings.size() > most_packings) break;
  }
  kernels_.erase(end, kernels_.end());
  return kernel;
}

}  // namespace cj::ort
