#include "runtime/onnx/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "runtime/host/files.h"
#include "runtime/onnx/functions.h"
#include "runtime/onnx/tensors.h"
#include "templates/problem/limits.h"
#include "templates/problem/text.h"

namespace cj::onnx {
namespace {

using graph::Array;
using graph::Element;
using graph::Model;

/// The last field with this number. It is empty if there is none.
std::string_view field_of(std::string_view message, int number) {
  std::string_view found;
  for (Message fields(message.data(), message.size()); fields.next(number, Wire::length_delimited);)
    found = bytes_of(fields);
  return found;
}

std::optional<int64_t> integer_of(std::string_view message, int number) {
  std::optional<int64_t> found;
  for (Message fields(message.data(), message.size()); fields.next(number, Wire::varint);) found = fields.get_int64();
  return found;
}

std::vector<std::string_view> fields_of(std::string_view message, int number) {
  std::vector<std::string_view> all;
  for (Message fields(message.data(), message.size()); fields.next(number, Wire::length_delimited);) {
    if (all.size() == limits::model_nodes)
      fail(Fault::unsupported, "a list in it is longer than the limit of {}", limits::model_nodes);
    all.push_back(bytes_of(fields));
  }
  return all;
}

std::vector<std::string> texts_of(std::string_view message, int number) {
  const std::vector<std::string_view> all = fields_of(message, number);
  return {all.begin(), all.end()};
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string full_name(std::string_view domain, std::string_view name, std::string_view overload) {
  return fmt::format("{}{}{}{}{}", is_default_domain(domain) ? "" : domain, is_default_domain(domain) ? "" : "::", name,
                     overload.empty() ? "" : ":", overload);
}

Model::Input input_of(std::string_view value) {
  Model::Input input{std::string(field_of(value, 1))};
  const std::string_view tensor = field_of(field_of(value, 2), 1);
  try {
    if (tensor.empty()) fail(Fault::unsupported, "it is not a dense tensor");
    input.element = graph::element_numbered(integer_of(tensor, 1).value_or(0));
  } catch (const Error& error) {
    fail(error.fault(), "the input '{}': {}", printable(input.name), error.what());
  }
  if (fields_of(tensor, 2).empty()) return input;
  graph::Shape shape;
  for (const std::string_view dimension : fields_of(field_of(tensor, 2), 1)) {
    shape.push_back(std::max<int64_t>(integer_of(dimension, 1).value_or(-1), -1));
    input.symbols.emplace_back(field_of(dimension, 2));
  }
  input.shape = shape;
  return input;
}

void add_declared(std::string_view value, Model& model) try {
  model.declared.push_back(input_of(value));
} catch (const Error& error) {
  if (error.fault() != Fault::unsupported) throw;
}

/// The names that a node's branches and bodies read from outside themselves.
std::set<std::string_view> captured_by(std::string_view node, int depth = 0) {
  if (depth > limits::model_nesting)
    fail(Fault::unsupported, "its graphs nest deeper than the limit of {}", limits::model_nesting);
  std::set<std::string_view> all;
  for (const std::string_view attribute : fields_of(node, 5)) {
    const std::string_view graph = field_of(attribute, 6);
    std::set<std::string_view> read, own{""};
    for (const std::string_view inner : fields_of(graph, 1)) {
      std::ranges::copy(fields_of(inner, 1), std::inserter(read, read.end()));
      std::ranges::copy(fields_of(inner, 2), std::inserter(own, own.end()));
      read.merge(captured_by(inner, depth + 1));
    }
    for (const std::string_view input : fields_of(graph, 11)) own.insert(field_of(input, 1));
    for (const std::string_view initializer : fields_of(graph, 5)) own.insert(field_of(initializer, 8));
    std::ranges::set_difference(read, own, std::inserter(all, all.end()));
  }
  return all;
}

class Reader {
 public:
  explicit Reader(std::optional<std::string> folder) : folder_(std::move(folder)) {}

  Model model(std::string_view bytes) const {
    const std::string_view graph = field_of(bytes, 7);
    if (graph.empty()) fail(Fault::invalid, "it is not an ONNX model: it has no graph");
    Model model;
    for (const std::string_view import : fields_of(bytes, 8)) {
      if (is_default_domain(field_of(import, 1))) model.opset = integer_of(import, 2).value_or(0);
    }
    Functions functions;
    for (const std::string_view function : fields_of(bytes, 25)) add_function(function, functions, model.opset);
    if (fields_of(bytes, 8).empty()) fail(Fault::invalid, "it names no opset, and may be cut short");
    model.nodes = inline_functions(nodes(graph, 1), functions);
    for (const std::string_view output : fields_of(graph, 12)) model.outputs.emplace_back(field_of(output, 1));
    for (const int list : {12, 13}) {
      for (const std::string_view value : fields_of(graph, list)) add_declared(value, model);
    }
    add_constants(graph, model);
    model.sort();
    return model;
  }

 private:
  void add_constants(std::string_view graph, Model& model) const {
    if (!field_of(graph, 15).empty()) fail(Fault::unsupported, "sparse initializers are not supported");
    std::set<std::string_view> needed(model.outputs.begin(), model.outputs.end());
    for (const Model::Node& node : model.nodes) needed.insert(node.inputs.begin(), node.inputs.end());
    std::set<std::string, std::less<>> names;
    for (const std::string_view initializer : fields_of(graph, 5)) {
      const StoredTensor tensor(Message(initializer.data(), initializer.size()));
      if (!names.insert(tensor.name()).second)
        fail(Fault::invalid, "it has two tensors named '{}'", printable(tensor.name()));
      if (needed.contains(tensor.name())) model.constants[tensor.name()] = tensor.read(folder_);
    }
    // Early exporters list every weight among the inputs too.
    for (const std::string_view input : fields_of(graph, 11)) {
      if (!names.contains(field_of(input, 1))) model.inputs.push_back(input_of(input));
    }
  }

  void add_function(std::string_view bytes, Functions& functions, int64_t& opset) const {
    Function function{texts_of(bytes, 4), texts_of(bytes, 5), {}, nodes(bytes, 7)};
    for (const std::string_view given : fields_of(bytes, 11))
      function.defaults[std::string(field_of(given, 1))] = attribute(given);
    for (const std::string_view import : fields_of(bytes, 9)) {
      if (opset == 0 && is_default_domain(field_of(import, 1))) opset = integer_of(import, 2).value_or(0);
    }
    functions[full_name(field_of(bytes, 10), field_of(bytes, 1), field_of(bytes, 13))] = std::move(function);
  }

  std::vector<StoredNode> nodes(std::string_view owner, int number) const {
    std::vector<StoredNode> all;
    for (const std::string_view bytes : fields_of(owner, number)) {
      StoredNode& node =
          all.emplace_back(StoredNode{{full_name(field_of(bytes, 7), field_of(bytes, 4), field_of(bytes, 8)),
                                       std::string(field_of(bytes, 3)), texts_of(bytes, 1), texts_of(bytes, 2)}});
      for (const std::string_view given : fields_of(bytes, 5)) add_attribute(given, node);
      // Such a node cannot run, but the nodes that only it needs are still part of the model.
      for (const std::string_view name : captured_by(bytes)) node.inputs.emplace_back(name);
    }
    return all;
  }

  void add_attribute(std::string_view bytes, StoredNode& node) const try {
    const std::string name(field_of(bytes, 1)), reference(field_of(bytes, 21));
    reference.empty() ? void(node.attributes[name] = attribute(bytes)) : void(node.references[name] = reference);
  } catch (const Error& error) {
    if (error.fault() != Fault::unsupported) throw;
    node.objection = error.what();
  }

  Model::Attribute attribute(std::string_view bytes) const {
    enum Type { one_real = 1, one_integer, text, tensor, reals = 6, integers };
    std::string single, many;
    graph::Numbers whole;
    for (Message fields(bytes.data(), bytes.size()); fields.next();) {
      switch (fields.tag_and_type()) {
        case fixed32(2): append_reals(fields, single); break;
        case fixed32(7):
        case delimited(7): append_reals(fields, many); break;
        case varint(8):
        case delimited(8): for_each_integer(fields, [&](int64_t number) { whole.push_back(number); }); break;
        default: fields.skip();
      }
    }
    // A writer may leave out a number that is 0.
    single.resize(sizeof(float));
    switch (const std::string_view stored = field_of(bytes, 5); integer_of(bytes, 20).value_or(0)) {
      case one_real: return {Array(Element::f32, {}, single)};
      case one_integer:
        return {Array::of(Element::i64, {}, {static_cast<graph::Number>(integer_of(bytes, 3).value_or(0))})};
      case text: return {{}, std::string(field_of(bytes, 4))};
      case tensor: return {StoredTensor(Message(stored.data(), stored.size())).read(folder_)};
      case reals: return {Array(Element::f32, {std::ssize(many) / 4}, many)};
      case integers: return {Array::of(Element::i64, {std::ssize(whole)}, whole)};
      default:
        fail(Fault::unsupported, "the attribute '{}' is not a number, a text or a dense tensor",
             printable(field_of(bytes, 1)));
    }
  }

  std::optional<std::string> folder_;
};

}  // namespace

Model parse_model(std::string_view bytes, const std::optional<std::string>& folder) try {
  if (bytes.starts_with("version https://git-lfs"))
    fail(Fault::invalid, "it is Git LFS's pointer to a model; run `git lfs pull`");
  if (bytes.starts_with("PK\3\4"))
    fail(Fault::invalid, "it is a zip archive, as PyTorch saves; export the model to ONNX");
  return Reader(folder).model(bytes);
} catch (const protozero::end_of_buffer_exception&) {
  fail(Fault::invalid, "it is cut short, or is not an ONNX model");
} catch (const protozero::exception&) {
  fail(Fault::invalid, "it is damaged, or is not an ONNX model");
}

Model read_model(const std::string& path) {
  const std::string bytes = read_file(path, FileLimits::binary(limits::model_file_bytes));
  try {
    return parse_model(bytes, std::filesystem::absolute(path).parent_path());
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", path, error.what());
  }
}

}  // namespace cj::onnx
