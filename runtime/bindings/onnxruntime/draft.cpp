#include "runtime/bindings/onnxruntime/draft.h"

#include <algorithm>
#include <charconv>

namespace cj::ort {
namespace {

using Shape = std::vector<std::int64_t>;

cj_type type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return CJ_TYPE_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return CJ_TYPE_F64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return CJ_TYPE_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return CJ_TYPE_BF16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return CJ_TYPE_BYTES;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return CJ_TYPE_I8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return CJ_TYPE_I32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return CJ_TYPE_I64;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return CJ_TYPE_BOOL;
    default: return CJ_TYPE_NONE;
  }
}

struct Description {
  explicit Description(const Ort::ConstValueInfo& value) {
    const OrtTypeInfo* known = nullptr;
    const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
    if (!status.IsOK() || !known || Ort::ConstTypeInfo(known).GetONNXType() != ONNX_TYPE_TENSOR) return;
    const auto tensor = Ort::ConstTypeInfo(known).GetTensorTypeAndShapeInfo();
    type = type_of(tensor.GetElementType());
    extents = tensor.GetShape();
  }
  /// This version of the interface does not tell a scalar from a tensor of unknown rank.
  cj_shape shape() const { return {extents.empty() ? -1 : static_cast<int>(extents.size()), extents.data()}; }

  cj_type type = CJ_TYPE_NONE;
  Shape extents;
};

cj_model* empty_model(const Ort::ConstGraph& graph) {
  int opset = 0;
  for (const auto& [domain, version] : graph.GetOperatorSets())
    opset = domain.empty() || domain == "ai.onnx" ? static_cast<int>(version) : opset;
  cj_model* model = nullptr;
  check(cj_model_create(opset, &model));
  return model;
}

/// A real number has an exponent, so that it is not read as an integer.
template <class Number>
std::string joined(const std::vector<Number>& numbers) {
  std::string text;
  for (const Number number : numbers) {
    std::array<char, 32> room{};
    if constexpr (std::is_integral_v<Number>) {
      std::to_chars(room.begin(), room.end(), number);
    } else {
      std::to_chars(room.begin(), room.end(), static_cast<double>(number), std::chars_format::scientific);
    }
    text.append(text.empty() ? "" : ",").append(room.data());
  }
  return text;
}

/// None if the attribute has no text that convjit reads.
std::optional<std::string> text_of(const Ort::ConstOpAttr& attribute) {
  const auto one = [&]<class Kind>(Kind value) {
    Ort::ThrowOnError(attribute.GetValue(value));
    return value;
  };
  const auto many = [&]<class Kind>(std::vector<Kind> values) {
    Ort::ThrowOnError(attribute.GetValueArray(values));
    return joined(values);
  };
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return joined(Shape{one(std::int64_t{})});
    case ORT_OP_ATTR_FLOAT: return joined(std::vector{one(0.0F)});
    case ORT_OP_ATTR_INTS: return many(Shape());
    case ORT_OP_ATTR_FLOATS: return many(std::vector<float>());
    case ORT_OP_ATTR_STRING: break;
    default: return std::nullopt;
  }
  const std::string word = one(std::string());
  const bool is_word = std::ranges::all_of(word, [](char c) { return 'A' <= c && c <= 'z'; });
  return is_word ? std::optional(word) : std::nullopt;
}

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(),
                         [](const Ort::ConstValueInfo& value) { return value ? value.GetName() : ""; });
  return names;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

std::vector<Ort::ConstValueInfo> inputs_of(const Ort::ConstNode& node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(inputs));
  std::erase_if(inputs, [](const Ort::ConstValueInfo& input) { return !input; });
  return inputs;
}

Shape declared_shape(const Ort::ConstValueInfo& value) { return Description(value).extents; }

bool is_half(const Ort::ConstValueInfo& value) { return Description(value).type == CJ_TYPE_F16; }

bool is_weight(const Ort::ConstValueInfo& constant) {
  const Description tensor(constant);
  double count = 1;
  for (const std::int64_t extent : tensor.extents) count *= static_cast<double>(extent);
  return count > 4096 && tensor.type != CJ_TYPE_I32 && tensor.type != CJ_TYPE_I64;
}

Draft::Draft(const Ort::ConstGraph& graph) : model_(empty_model(graph)) {}

void Draft::add_input(const Ort::ConstValueInfo& value, bool with_shape, cj_role role) {
  const Description tensor(value);
  if (!names_.insert(value.GetName()).second || tensor.type == CJ_TYPE_NONE) return;
  check(cj_model_add_input(model_.handle(), value.GetName().c_str(), tensor.type,
                           with_shape ? tensor.shape() : cj_shape{-1}, role));
}

void Draft::add_constant(const Ort::ConstValueInfo& value) {
  if (Description(value).type == CJ_TYPE_NONE) return;
  Ort::ConstValue tensor;
  Ort::ThrowOnError(value.GetInitializer(tensor));
  if (tensor) add_constant(value.GetName(), tensor, tensor.GetTensorTypeAndShapeInfo().GetShape());
}

void Draft::add_constant(const std::string& name, const Ort::ConstValue& tensor, const Shape& shape) {
  const cj_type type = type_of(tensor.GetTensorTypeAndShapeInfo().GetElementType());
  if (names_.contains(name) || type == CJ_TYPE_NONE) return;
  check(cj_model_add_constant(model_.handle(), name.c_str(), type, {static_cast<int>(shape.size()), shape.data()},
                              tensor.GetTensorRawData()));
  names_.insert(name);
}

void Draft::declare(const Ort::ConstValueInfo& value) {
  if (const Description tensor(value); tensor.type != CJ_TYPE_NONE)
    check(cj_model_declare(model_.handle(), value.GetName().c_str(), tensor.type, tensor.shape()));
}

std::string Draft::add_node(const Ort::ConstNode& node, std::string objection) {
  std::string op = node.GetOperatorType(), attributes;
  if (const std::string domain = node.GetDomain(); !domain.empty() && domain != "ai.onnx") op = domain + "::" + op;
  std::vector<std::string> inputs = names_of(node.GetInputs());
  const std::vector<std::string> outputs = names_of(node.GetOutputs());
  for (const Ort::ConstOpAttr& attribute : objection.empty() ? node.GetAttributes() : std::vector<Ort::ConstOpAttr>()) {
    if (op == "ConstantOfShape") {
      // Its one attribute is a tensor, which text cannot give.
      Ort::Value filler;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(filler));
      add_constant(*inputs.insert(inputs.begin(), "the value of " + outputs.at(0)), filler.GetConst(), {});
      op = "Expand";
    } else if (const std::optional<std::string> text = text_of(attribute); !text) {
      objection = "the operator or its attribute " + attribute.GetName() + " is not supported";
    } else if (!text->empty()) {
      attributes += " " + attribute.GetName() + "=" + *text;
    }
  }
  if (!objection.empty()) std::tie(op, inputs, attributes) = std::tuple("", names_of(inputs_of(node)), "");
  names_.insert(outputs.begin(), outputs.end());
  check(cj_model_add_node(model_.handle(), op.c_str(), pointers_to(inputs).data(), static_cast<int>(inputs.size()),
                          pointers_to(outputs).data(), static_cast<int>(outputs.size()), attributes.c_str()));
  return objection;
}

void Draft::add_output(const Ort::ConstValueInfo& value) {
  check(cj_model_add_output(model_.handle(), value.GetName().c_str()));
}

}  // namespace cj::ort
