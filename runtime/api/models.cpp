#include <convjit/convjit.h>

#include <algorithm>
#include <charconv>

#include "runtime/api/boundary.h"
#include "runtime/api/kernels.h"
#include "runtime/jit/model.h"
#include "runtime/jit/tuning.h"
#include "runtime/onnx/reader.h"
#include "templates/graph/partition.h"

/// It is a draft while it is being built, and a network from its first compile on.
struct cj_model {
  cj::graph::Model draft;
  mutable cj::Mutex mutex;
  mutable std::unique_ptr<const cj::Network> network;
};

namespace cj {
namespace {

using graph::Element;
using graph::Model;

constexpr std::array elements{Element::u8,  Element::f32, Element::f64,     Element::i64, Element::f16, Element::bf16,
                              Element::i32, Element::u64, Element::boolean, Element::i8};  // by cj_type, from 1

Element element_of(cj_type type) {
  if (type < 1 || type > std::ssize(elements)) fail(Fault::invalid, "there is no type {}", static_cast<int>(type));
  return elements.at(type - 1);
}

cj_type type_of(Element element) {
  return static_cast<cj_type>(std::ranges::find(elements, element) - elements.begin() + 1);
}

graph::Shape shape_of(const cj_shape& shape) {
  if (shape.rank < 0 || (shape.rank > 0 && !shape.extents))
    fail(Fault::invalid, "a shape has a negative rank, or null extents");
  return {shape.extents, shape.extents + shape.rank};
}

Model::Input tensor_of(const std::string& name, cj_type type, const cj_shape& shape) {
  Model::Input tensor{name, element_of(type)};
  if (shape.rank != -1)
    std::ranges::replace_if(tensor.shape.emplace(shape_of(shape)), [](int64_t extent) { return extent < 0; }, -1);
  return tensor;
}

std::vector<std::string> names_of(const char* const* names, int count) {
  if (count < 0 || (count > 0 && !names)) fail(Fault::invalid, "a node's names are null, or negative in number");
  std::vector<std::string> all(count);
  std::transform(names, names + count, all.begin(), [](const char* name) { return name ? name : ""; });
  return all;
}

Model::Attribute attribute_of(const Field& field) {
  if (field.is_word() && field.value != "inf" && field.value != "nan") return {{}, std::string(field.value)};
  graph::Numbers numbers;
  const bool is_whole = field.value.find_first_not_of("-0123456789,") == std::string_view::npos;
  for (const std::string_view part : split(field.value, ',')) {
    double real = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), real);
    if (end != part.data() + part.size() || error != std::errc())
      field.reject("is neither a word nor numbers joined by commas");
    numbers.push_back(is_whole ? static_cast<graph::Number>(field.integer_in(part, INT64_MIN)) : real);
  }
  return {graph::Array::of(is_whole ? Element::i64 : Element::f64, {std::ssize(numbers)}, numbers)};
}

Model::Attributes attributes_of(std::string_view text) {
  require_short(text, "the text of the attributes");
  Model::Attributes attributes;
  for (const std::string_view word : split_words(text)) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals >= word.size() - 1)
      fail(Fault::invalid, "the attribute '{}' is not name=value", printable(word));
    const Field field{word.substr(0, equals), word.substr(equals + 1)};
    if (!attributes.emplace(field.key, attribute_of(field)).second) field.reject("is given twice");
  }
  return attributes;
}

template <class Make>
cj_status create(cj_model** model, const Make& make) {
  return guarded([&] {
    const ForkDelay delay;
    const DefaultArithmetic arithmetic;
    non_null(model, "the place for the model") = nullptr;
    auto made = std::make_unique<cj_model>();
    make(*made);
    *model = made.release();
  });
}

template <class Change>
cj_status change(cj_model* model, const char* name, const Change& apply) {
  return guarded([&] {
    const DefaultArithmetic arithmetic;
    const std::scoped_lock lock(non_null(model, "the model").mutex);
    if (model->network) fail(Fault::invalid, "a model cannot change once it has been read or compiled");
    apply(model->draft, std::string(&non_null(name, "the name")));
  });
}

const Network& network_of(const cj_model* model) {
  const std::scoped_lock lock(non_null(model, "the model").mutex);
  if (model->network) return *model->network;
  Model sorted = model->draft;
  sorted.sort();
  model->network = std::make_unique<Network>(std::move(sorted));
  return *model->network;
}

template <class Answer, class Question>
Answer inspect(const cj_model* model, Answer fallback, const Question& question) noexcept {
  guarded([&] { fallback = question(network_of(model).model()); });
  return fallback;
}

template <class Entry>
const Entry& entry_of(const std::vector<Entry>& entries, int index, const char* kind) {
  if (index < 0 || index >= std::ssize(entries))
    fail(Fault::invalid, "there is no {} {}: the model has {}", kind, index, entries.size());
  return entries[index];
}

}  // namespace
}  // namespace cj

using cj::graph::Model;

cj_status cj_model_read(const char* path, cj_model** model) {
  return cj::create(model, [&](cj_model& made) {
    made.network = std::make_unique<cj::Network>(cj::onnx::read_model(&cj::non_null(path, "the path")));
  });
}

cj_status cj_model_parse(const void* bytes, size_t size, cj_model** model) {
  return cj::create(model, [&](cj_model& made) {
    if (!bytes && size > 0) cj::fail(cj::Fault::invalid, "the bytes are null");
    try {
      made.draft = cj::onnx::parse_model({static_cast<const char*>(bytes), size}, std::nullopt);
    } catch (const cj::Error& error) {
      cj::fail(error.fault(), "the model: {}", error.what());
    }
    made.network = std::make_unique<cj::Network>(std::move(made.draft));
  });
}

cj_status cj_model_create(int opset, cj_model** model) {
  return cj::create(model, [&](cj_model& made) { made.draft.opset = opset; });
}

void cj_model_release(cj_model* model) { delete model; }

cj_status cj_model_add_input(cj_model* model, const char* name, cj_type type, cj_shape shape, cj_role role) {
  return cj::change(model, name, [&](Model& draft, const std::string& text) {
    if (role != CJ_ROLE_INPUT && role != CJ_ROLE_CONSTANT)
      cj::fail(cj::Fault::invalid, "an input's role is CJ_ROLE_INPUT or CJ_ROLE_CONSTANT");
    draft.inputs.push_back(cj::tensor_of(text, type, shape));
    draft.inputs.back().is_constant = role == CJ_ROLE_CONSTANT;
  });
}

cj_status cj_model_add_constant(cj_model* model, const char* name, cj_type type, cj_shape shape, const void* elements) {
  return cj::change(model, name, [&](Model& draft, const std::string& text) {
    const size_t bytes = cj::graph::count_of(cj::shape_of(shape)) * cj::graph::bytes_of(cj::element_of(type));
    if (!elements && bytes > 0) cj::fail(cj::Fault::invalid, "the elements are null");
    if (!draft.constants
             .try_emplace(text, cj::element_of(type), cj::shape_of(shape),
                          std::string_view(static_cast<const char*>(elements), bytes))
             .second)
      cj::fail(cj::Fault::invalid, "the model has two tensors named '{}'", cj::printable(text));
  });
}

cj_status cj_model_add_node(cj_model* model, const char* op, const char* const* inputs, int input_count,
                            const char* const* outputs, int output_count, const char* attributes) {
  return cj::change(model, op, [&](Model& draft, const std::string& text) {
    draft.nodes.push_back({text, "", cj::names_of(inputs, input_count), cj::names_of(outputs, output_count),
                           cj::attributes_of(attributes ? attributes : "")});
  });
}

cj_status cj_model_add_output(cj_model* model, const char* name) {
  return cj::change(model, name, [](Model& draft, const std::string& text) { draft.outputs.push_back(text); });
}

cj_status cj_model_declare(cj_model* model, const char* name, cj_type type, cj_shape shape) {
  return cj::change(model, name, [&](Model& draft, const std::string& text) {
    draft.declared.push_back(cj::tensor_of(text, type, shape));
  });
}

cj_status cj_model_partition(const cj_model* model, int takes_all, cj_verdict report, void* context) {
  return cj::guarded([&] {
    if (!report) cj::fail(cj::Fault::invalid, "the function for the verdicts is null");
    std::vector<cj::graph::Verdict> verdicts;
    {
      const cj::DefaultArithmetic arithmetic;
      const std::scoped_lock lock(cj::non_null(model, "the model").mutex);
      if (model->network) cj::fail(cj::Fault::invalid, "a model that has been read or compiled can run whole");
      verdicts = cj::graph::partition(model->draft, takes_all != 0);
    }
    for (int node = 0; const auto& [part, cause] : verdicts) report(context, node++, part, cause.c_str());
  });
}

int cj_model_input_count(const cj_model* model) {
  return cj::inspect(model, -1, [](const Model& m) { return static_cast<int>(m.inputs.size()); });
}
const char* cj_model_input_name(const cj_model* model, int index) {
  return cj::inspect<const char*>(model, nullptr,
                                  [&](const Model& m) { return cj::entry_of(m.inputs, index, "input").name.c_str(); });
}
cj_type cj_model_input_type(const cj_model* model, int index) {
  return cj::inspect(model, CJ_TYPE_NONE,
                     [&](const Model& m) { return cj::type_of(cj::entry_of(m.inputs, index, "input").element); });
}
cj_shape cj_model_input_shape(const cj_model* model, int index) {
  return cj::inspect(model, cj_shape{-1}, [&](const Model& m) {
    const std::optional<cj::graph::Shape>& shape = cj::entry_of(m.inputs, index, "input").shape;
    return shape ? cj_shape{static_cast<int>(shape->size()), shape->data()} : cj_shape{-1};
  });
}
int cj_model_output_count(const cj_model* model) {
  return cj::inspect(model, -1, [](const Model& m) { return static_cast<int>(m.outputs.size()); });
}
const char* cj_model_output_name(const cj_model* model, int index) {
  return cj::inspect<const char*>(model, nullptr,
                                  [&](const Model& m) { return cj::entry_of(m.outputs, index, "output").c_str(); });
}

cj_status cj_model_compile(const cj_model* model, const cj_shape* shapes, const char* options, cj_kernel** kernel) {
  const auto compile = [&] {
    const cj::ForkDelay delay;
    const cj::DefaultArithmetic arithmetic;
    const cj::Network& network = cj::network_of(model);
    std::vector<cj::graph::Shape> given(network.model().inputs.size());
    for (size_t i = 0; i < given.size(); ++i)
      given[i] = shapes ? cj::shape_of(shapes[i]) : network.model().inputs[i].fixed_shape();
    cj::require_short(options ? options : "", "the text of the options");
    cj::Options parsed = cj::parse_options(options ? options : "");
    const auto loaded = cj::loaded_records();
    parsed.records = loaded.records;
    return network.compile(given, parsed, [&](const cj::Problem& step, const cj::Options& own) {
      return cj::cached_kernel(step, own, loaded.generation);
    });
  };
  return cj::compile_into(kernel, std::ref(compile));  // by reference, since nothing may allocate unguarded
}
