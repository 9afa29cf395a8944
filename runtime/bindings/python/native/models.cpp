#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <convjit/model.hpp>

#include "runtime/bindings/python/native/module.h"

namespace cj::python {
namespace {

using convjit::Model;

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

void run(const convjit::Kernel& kernel, const std::vector<Address>& addresses) {
  std::vector<void*> pointers(cj_argument_count(kernel.handle()));
  for (size_t i = 0; const Address address : addresses) pointers.at(i++) = std::bit_cast<void*>(address);
  convjit::detail::check(cj_run(kernel.handle(), pointers.data(), nullptr));
}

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
      .def_prop_ro("inputs", inputs_of)
      .def_prop_ro("outputs", outputs_of)
      .def("compile", &Model::compile<std::string>, without_lock);
  module.def("results_of", results_of);
  module.def("run_model", run, without_lock);
}

}  // namespace cj::python
