#include "runtime/python/native/module.h"

#include <nanobind/stl/string.h>

namespace cj::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*unused*/) try {
  std::rethrow_exception(thrown);
} catch (const convjit::Error& error) {
  constexpr std::array names{"Error", "InvalidError", "UnsupportedError", "OutOfMemoryError", "DeviceError", "Error"};
  const nb::object type = nb::module_::import_("convjit.errors").attr(names.at(error.status()));
  // A long message may have been cut within a character.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(type.ptr(), message.ptr());
}

nb::bytes load_records(const nb::bytes& path) {
  return nb::bytes(convjit::load_records({path.c_str(), path.size()}).c_str());
}

}  // namespace
}  // namespace cj::python

NB_MODULE(_core, module) {             // NOLINT(performance-unnecessary-value-param)
  nanobind::set_leak_warnings(false);  // the library never prints, and caches outlive the interpreter
  nanobind::register_exception_translator(cj::python::translate);
  module.def("version", cj_version);
  module.def("load_records", cj::python::load_records);
  module.def("forget_records", cj_forget_records);
  cj::python::bind_kernels(module);
  cj::python::bind_memory(module);
  cj::python::bind_shortcuts(module);
}
