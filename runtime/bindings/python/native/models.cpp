#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <convjit/model.hpp>

#include "runtime/bindings/python/native/module.h"

namespace cj::python {
namespace {

using convjit::Model;
using convjit::detail::check;

// Names come from a file, and need not be UTF-8.
nb::bytes as_bytes(const std::string& name) { return nb::bytes(name.data(), name.size()); }

nb::list inputs_of(const Model& model) {
  nb::list inputs;
  for (int i = 0; const std::string& name : model.inputs()) {
    const auto [rank, extents] = cj_model_input_shape(model.handle(), i);
    inputs.append(nb::make_tuple(as_bytes(name), dtype_names.at(cj_model_input_type(model.handle(), i++)),
                                 rank < 0 ? nb::none() : nb::cast(Model::Shape(extents, extents + rank))));
  }
  return inputs;
}

nb::list outputs_of(const Model& model) {
  nb::list outputs;
  for (const std::string& name : model.outputs()) outputs.append(as_bytes(name));
  return outputs;
}

/// The type and the shape of each output.
nb::list results_of(const convjit::Kernel& kernel) {
  nb::list results;
  for (int i = 0; i < cj_argument_count(kernel.handle()); ++i) {
    if (cj_argument_role(kernel.handle(), i) != CJ_ROLE_OUTPUT) continue;
    const std::int64_t* const extents = cj_argument_shape(kernel.handle(), i);
    results.append(nb::make_tuple(dtype_names.at(cj_argument_type(kernel.handle(), i)),
                                  Model::Shape(extents, extents + cj_argument_rank(kernel.handle(), i))));
  }
  return results;
}

size_t packed_bytes(const convjit::Kernel& kernel) {
  return cj_argument_bytes(kernel.handle(), cj_argument_index(kernel.handle(), "packed"));
}

template <auto Phase>
void launch(const convjit::Kernel& kernel, size_t first, const std::vector<Address>& addresses, Stream stream) {
  std::vector<void*> pointers(cj_argument_count(kernel.handle()));
  for (const Address address : addresses) pointers.at(first++) = std::bit_cast<void*>(address);
  execute<Phase>(kernel, pointers, stream);
}

cj_type type_named(std::string_view dtype) {
  return static_cast<cj_type>(std::ranges::find(dtype_names, dtype) - dtype_names.begin());
}

Model create(int opset) {
  cj_model* handle = nullptr;
  check(cj_model_create(opset, &handle));
  return Model(handle);
}

void add_input(const Model& model, const char* name, const char* dtype, bool is_constant) {
  check(cj_model_add_input(model.handle(), name, type_named(dtype), {.rank = -1},
                           is_constant ? CJ_ROLE_CONSTANT : CJ_ROLE_INPUT));
}

void add_constant(const Model& model, const char* name, const char* dtype, const Model::Shape& shape,
                  const nb::bytes& elements) {
  check(cj_model_add_constant(model.handle(), name, type_named(dtype), {static_cast<int>(shape.size()), shape.data()},
                              elements.data()));
}

void add_node(const Model& model, const char* op, const std::vector<std::string>& inputs, const char* output,
              const char* attributes) {
  std::vector<const char*> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &std::string::c_str);
  check(cj_model_add_node(model.handle(), op, names.data(), static_cast<int>(names.size()), &output, 1, attributes));
}

void add_output(const Model& model, const char* name) { check(cj_model_add_output(model.handle(), name)); }

template <class Make>
auto unlocked(const nb::bytes& bytes, const Make& make) {
  const std::string_view text(bytes.c_str(), bytes.size());
  const nb::gil_scoped_release release;
  return make(text);
}

}  // namespace

void bind_models(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_lock;
  nb::class_<Model>(module, "Model")
      .def_static("read",
                  [](const nb::bytes& path) {
                    return unlocked(path, [](std::string_view text) { return Model::read(std::string(text)); });
                  })
      .def_static("parse",
                  [](const nb::bytes& bytes) {
                    return unlocked(bytes,
                                    [](std::string_view text) { return Model::parse(std::as_bytes(std::span(text))); });
                  })
      .def_static("create", create)
      .def("add_input", add_input)
      .def("add_constant", add_constant)
      .def("add_node", add_node)
      .def("add_output", add_output)
      .def_prop_ro("inputs", inputs_of)
      .def_prop_ro("outputs", outputs_of)
      .def("compile", &Model::compile<std::string>, without_lock);
  module.def("results_of", results_of);
  module.def("packed_bytes", packed_bytes);
  module.def("prepare_model", launch<cj_prepare>, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), without_lock);
  module.def("run_model", launch<cj_run>, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), without_lock);
}

}  // namespace cj::python
