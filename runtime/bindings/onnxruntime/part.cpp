#include "runtime/bindings/onnxruntime/part.h"

#include <algorithm>

namespace cj::ort {
namespace {

using Bytes = std::span<const std::byte>;

bool overlap(Bytes one, Bytes other) {
  return std::less()(one.data(), other.data() + other.size()) && std::less()(other.data(), one.data() + one.size());
}

}  // namespace

Part::Part(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, Settings& settings)
    : OrtNodeComputeInfo{api_version}, settings_(settings), draft_(graph) {
  // The fused node does not know which of its inputs are constant.
  std::set<std::string> constants;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    for (const Ort::ConstValueInfo& input : inputs_of(node)) {
      if (input.IsConstantInitializer()) constants.insert(input.GetName());
    }
  }
  for (size_t position = 0; const Ort::ConstValueInfo& input : fused.GetInputs()) {
    if (constants.contains(input.GetName())) {
      constants_[position++] = input.GetName();
    } else {
      // ONNX Runtime does not hold tensors to the shapes that a file declares for them.
      draft_.add_input(input, false);
      inputs_.push_back(position++);
    }
  }
  for (const Ort::ConstNode& node : graph.GetNodes()) draft_.add_node(node);
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) draft_.add_output(output);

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
  const PoolSize::Run run(settings_.pool);
  Key key{{}, settings_.has_threads ? 0 : run.threads(context)};
  std::vector<const void*> inputs;
  for (const size_t position : inputs_) {
    const Ort::ConstValue input = context.GetInput(position);
    key.shapes.push_back(input.GetTensorTypeAndShapeInfo().GetShape());
    inputs.push_back(input.GetTensorRawData());
  }
  const convjit::Kernel kernel = kernel_for(key, context);
  const auto bytes_of = [&](const void* tensor, size_t argument) {
    return Bytes(static_cast<const std::byte*>(tensor), cj_argument_bytes(kernel.handle(), static_cast<int>(argument)));
  };
  std::vector<std::vector<std::byte>> copies;
  std::vector<void*> outputs(context.GetOutputCount());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int argument = static_cast<int>(inputs.size() + i);
    outputs[i] =
        context.GetOutput(i, cj_argument_shape(kernel.handle(), argument), cj_argument_rank(kernel.handle(), argument))
            .GetTensorMutableRawData();
    // A caller may bind one buffer to an input and an output, as for the state of a stream.
    for (size_t j = 0; j < inputs.size(); ++j) {
      if (const Bytes input = bytes_of(inputs[j], j); overlap(input, bytes_of(outputs[i], argument)))
        inputs[j] = copies.emplace_back(input.begin(), input.end()).data();
    }
  }
  const cj_execution how{.size = sizeof how, .parallel_for = in_pool, .context = context.GetOrtKernelContext()};
  kernel.run(inputs, outputs, &how);
  calls.fetch_add(1, std::memory_order_relaxed);
}

std::optional<convjit::Kernel> Part::find(const Key& key) {
  const std::scoped_lock lock(finding_);
  const auto found = std::ranges::find(kernels_, key, &std::pair<Key, convjit::Kernel>::first);
  if (found == kernels_.end()) return std::nullopt;
  kernels_.splice(kernels_.begin(), kernels_, found);
  return found->second;
}

convjit::Kernel Part::kernel_for(const Key& key, const Ort::KernelContext& context) {
  constexpr size_t most_shapes = 64, most_packings = 4;
  if (const std::optional<convjit::Kernel> known = find(key)) return *known;
  const std::scoped_lock one_at_a_time(compiling_);
  if (const std::optional<convjit::Kernel> known = find(key)) return *known;
  for (const auto& [position, name] : constants_) {
    const Ort::ConstValue constant = context.GetInput(position);
    draft_.add_constant(name, constant, constant.GetTensorTypeAndShapeInfo().GetShape());
  }
  constants_.clear();
  const std::string threads = key.threads > 0 ? " threads=" + std::to_string(key.threads) : "";
  convjit::Kernel kernel = draft_.model().compile(key.shapes, settings_.options + threads);
  log(settings_.logger, ORT_LOGGING_LEVEL_WARNING, cj_last_notes());
  log(settings_.logger, ORT_LOGGING_LEVEL_VERBOSE,
      "compiled " + std::string(kernel.problem()) + settings_.options + threads);

  const std::scoped_lock lock(finding_);
  kernels_.emplace_front(key, kernel);
  std::set<std::uint64_t> packings;
  auto end = kernels_.begin();
  for (size_t kept = 0; end != kernels_.end() && kept < most_shapes; ++kept, ++end) {
    if (packings.insert(end->second.packed_id()); packings.size() > most_packings) break;
  }
  kernels_.erase(end, kernels_.end());
  return kernel;
}

}  // namespace cj::ort
