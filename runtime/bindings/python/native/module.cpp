#include "runtime/bindings/python/native/module.h"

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

nb::tuple statistics() {
  const std::shared_ptr<const cj_statistics> all = convjit::statistics();
  nb::list kernels;
  for (const cj_kernel_statistics* kernel : convjit::kernels_of(*all)) {
    nb::list stages;
    for (const cj_stage_statistics* stage : convjit::stages_of(*kernel))
      stages.append(nb::make_tuple(stage->name, stage->is_preparation != 0, stage->calls, stage->seconds));
    kernels.append(nb::make_tuple(kernel->problem, kernel->options, kernel->schedule, kernel->cache_hits,
                                  kernel->cache_misses, kernel->cache_evictions, kernel->compile_seconds, kernel->calls,
                                  kernel->dense_calls, kernel->sparse_calls, kernel->seconds, stages));
  }
  return nb::make_tuple(all->cache_hits, all->cache_misses, all->cache_evictions, all->fallbacks, all->compile_seconds,
                        kernels);
}

}  // namespace
}  // namespace cj::python

NB_MODULE(_core, module) {             // NOLINT(performance-unnecessary-value-param)
  nanobind::set_leak_warnings(false);  // the library never prints, and caches outlive the interpreter
  nanobind::register_exception_translator(cj::python::translate);
  module.def("version", cj_version);
  module.def("load_records", cj::python::load_records);
  module.def("clear_records", cj_records_clear);
  module.def("enable_statistics", convjit::enable_statistics);
  module.def("reset_statistics", convjit::reset_statistics);
  module.def("statistics", cj::python::statistics);
  cj::python::bind_digests(module);
  cj::python::bind_kernels(module);
  cj::python::bind_memory(module);
  cj::python::bind_models(module);
  cj::python::bind_shortcuts(module);
}
