// convjit follows ONNX's definitions. Where ONNX Runtime departs from those, adding the provider must not change a
// result.
#include "runtime/bindings/onnxruntime/differences.h"

#include <algorithm>
#include <cmath>

namespace cj::ort {
namespace {

using Integers = std::vector<std::int64_t>;

template <class Kind>
Kind attribute_of(const Ort::ConstNode& node, const char* name) {
  Kind value{};
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetName() != name) continue;
    if constexpr (std::is_same_v<Kind, Integers>) {
      Ort::ThrowOnError(attribute.GetValueArray(value));
    } else {
      Ort::ThrowOnError(attribute.GetValue(value));
    }
  }
  return value;
}

bool pools_otherwise(const Ort::ConstNode& node) {
  const auto mode = attribute_of<std::string>(node, "auto_pad");
  const auto pads = attribute_of<Integers>(node, "pads");
  const bool is_dilated =
      std::ranges::any_of(attribute_of<Integers>(node, "dilations"), [](auto step) { return step > 1; });
  const bool rounds_up = attribute_of<std::int64_t>(node, "ceil_mode") != 0;
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  if (!mode.empty() && mode != "NOTSET") return is_dilated || rounds_up;
  return attribute_of<std::int64_t>(node, "count_include_pad") != 0 &&
         (is_dilated || rounds_up || !std::equal(pads.begin(), middle, middle));
}

/// Aligning the corners, it rounds a length that the scales make fractional.
bool resizes_otherwise(const Ort::ConstNode& node) {
  const std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  if (attribute_of<std::string>(node, "coordinate_transformation_mode") != "align_corners" || inputs.size() < 3 ||
      !inputs[2])
    return false;
  Ort::ConstValue scales;
  if (inputs[2].IsConstantInitializer()) Ort::ThrowOnError(inputs[2].GetInitializer(scales));
  return !scales || std::ranges::any_of(
                        std::span(scales.GetTensorData<float>(), scales.GetTensorTypeAndShapeInfo().GetElementCount()),
                        [](float scale) { return scale != std::floor(scale); });
}

}  // namespace

std::string Differences::objection_to(const Ort::ConstNode& node) {
  const std::string op = node.GetOperatorType(), domain = node.GetDomain();
  // ONNX Runtime 1.23 may abort if it is asked for a tensor's producer.
  if (op == "DequantizeLinear") dequantized_.insert(node.GetOutputs().at(0).GetName());
  const auto is_dequantized = [&](const Ort::ConstValueInfo& input) {
    return input && dequantized_.contains(input.GetName());
  };
  const char* owner = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
  if (owner && *owner != '\0') return std::string(owner) + " has it";
  if (!domain.empty() && domain != "ai.onnx") return "the domain " + domain + " is not supported";
  if (std::ranges::any_of(node.GetInputs(), is_dequantized)) return "ONNX Runtime may compute it on integers";
  const bool is_pooling = op == "MaxPool" || op == "AveragePool" || op == "LpPool";
  if ((is_pooling && pools_otherwise(node)) || (op == "Resize" && resizes_otherwise(node)))
    return "ONNX Runtime gives its attributes another meaning than ONNX does";
  return "";
}

}  // namespace cj::ort
