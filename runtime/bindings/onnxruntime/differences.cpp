// convjit follows ONNX's definitions. Where ONNX Runtime departs from those, adding the provider must not change a
// result.
#include "runtime/bindings/onnxruntime/differences.h"

#include <algorithm>
#include <cmath>

#include "runtime/bindings/onnxruntime/draft.h"

namespace cj::ort {
namespace {

using Integers = std::vector<std::int64_t>;

template <class Kind>
Kind attribute_of(const Ort::ConstNode& node, const char* name) {
  Kind value{};
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetName() != name) continue;
    if constexpr (std::is_same_v<Kind, Integers> || std::is_same_v<Kind, std::vector<float>>) {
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

/// Where a stride leaves gaps between the windows, SAME makes its padding negative. It rounds -1 to none.
bool pads_otherwise(const Ort::ConstNode& node, bool is_transposed) {
  if (!attribute_of<std::string>(node, "auto_pad").starts_with("SAME")) return false;
  const auto strides = attribute_of<Integers>(node, "strides");
  auto kernel = attribute_of<Integers>(node, "kernel_shape");
  const std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  if (kernel.empty() && inputs.size() > 1)
    kernel = declared_shape(inputs[inputs.size() > 3 ? 3 : 1]);  // as in QLinearConv
  // A filter's shape has two more extents at its start.
  for (size_t d = 1; d <= strides.size(); ++d) {
    const std::int64_t taps = d <= kernel.size() ? std::max<std::int64_t>(kernel[kernel.size() - d], 1) : 1;
    if (strides[strides.size() - d] > taps + (is_transposed ? 0 : 1)) return true;
  }
  return false;
}

/// Aligning the corners, it rounds a length that the scales make fractional. It copies a tensor whose shape a scale of
/// a little over 1 leaves as it is.
bool resizes_otherwise(const Ort::ConstNode& node) {
  const std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  const bool aligns = attribute_of<std::string>(node, "coordinate_transformation_mode") == "align_corners";
  auto scales = attribute_of<std::vector<float>>(node, "scales");
  const Ort::ConstValueInfo given = inputs.size() < 2 ? Ort::ConstValueInfo() : inputs[inputs.size() == 2 ? 1 : 2];
  if (given) {
    Ort::ConstValue tensor;
    if (given.IsConstantInitializer()) Ort::ThrowOnError(given.GetInitializer(tensor));
    if (!tensor) return aligns;
    const auto* const first = tensor.GetTensorData<float>();
    scales.assign(first, first + tensor.GetTensorTypeAndShapeInfo().GetElementCount());
  }
  return std::ranges::any_of(
      scales, [&](float scale) { return aligns ? scale != std::floor(scale) : 1 < scale && scale < 1.5F; });
}

}  // namespace

std::string objection_to(const Ort::ConstNode& node) {
  const std::string op = node.GetOperatorType(), domain = node.GetDomain();
  const char* owner = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
  if (owner && *owner != '\0') return std::string(owner) + " has it";
  if (!domain.empty() && domain != "ai.onnx" && domain != "com.microsoft")
    return "the domain " + domain + " is not supported";
  if (std::ranges::any_of(inputs_of(node), is_half))
    return "ONNX Runtime keeps float32 between float16 nodes, and so overflows less";
  const bool is_pooling = op == "MaxPool" || op == "AveragePool" || op == "LpPool" || op == "QLinearAveragePool";
  if ((is_pooling && pools_otherwise(node)) || pads_otherwise(node, op == "ConvTranspose") ||
      ((op == "Resize" || op == "Upsample") && resizes_otherwise(node)))
    return "ONNX Runtime gives its attributes another meaning than ONNX does";
  return "";
}

}  // namespace cj::ort
