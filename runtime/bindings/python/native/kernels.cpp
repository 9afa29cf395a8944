#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "runtime/bindings/python/native/module.h"

namespace cj::python {
namespace {

using convjit::Kernel;

template <auto Phase>
void launch(const Kernel& kernel, const nb::list& addresses, Stream stream) {
  Pointers pointers{};
  for (size_t i = 0; i < addresses.size(); ++i) pointers.at(i) = std::bit_cast<void*>(nb::cast<Address>(addresses[i]));
  const nb::gil_scoped_release release;
  execute<Phase>(kernel, pointers, stream);
}

nb::tuple as_tuple(std::span<const std::int64_t> numbers) {
  return nb::tuple(nb::cast(std::vector(numbers.begin(), numbers.end())));
}

nb::list arguments_of(const Kernel& kernel) {
  constexpr std::array roles{"", "input", "constant", "output", "packed", "scratch"};
  const cj_kernel* const handle = kernel.handle();
  nb::list arguments;
  for (int i = 0; i < cj_argument_count(handle); ++i) {
    const char* const name = cj_argument_name(handle, i);
    arguments.append(nb::make_tuple(name, roles.at(cj_argument_role(handle, i)),
                                    dtype_names.at(cj_argument_type(handle, i)), as_tuple(kernel.shape(name)),
                                    as_tuple(kernel.strides(name)), cj_argument_block(handle, i)));
  }
  return arguments;
}

/// Kernels that run one after another, with no Python between them.
struct Chain {
  using Place = std::pair<size_t, size_t>;  // which of the bases, and how many bytes past it
  using Step = std::pair<Kernel, std::vector<Place>>;

  void run(const std::vector<Address>& bases, Stream stream) const {
    for (const auto& [kernel, places] : steps) {
      Pointers pointers{};
      for (size_t i = 0; const auto& [base, offset] : places)
        pointers.at(i++) = std::bit_cast<void*>(bases.at(base) + offset);
      execute<cj_run>(kernel, pointers, stream);
    }
  }

  std::vector<Step> steps;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_lock;
  const auto stream = nb::arg("stream").none();
  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<std::string, std::string>(), without_lock)
      .def_prop_ro("problem", &Kernel::problem)
      .def_prop_ro("schedule", &Kernel::schedule)
      .def_prop_ro("origin", &Kernel::origin)
      .def_prop_ro("backend", &Kernel::backend)
      .def_prop_ro("packed_id", &Kernel::packed_id)
      .def_prop_ro("device", &Kernel::device)
      .def_prop_ro("arguments", arguments_of)
      .def("prepare", launch<cj_prepare>, nb::arg("addresses"), stream)
      .def("run", launch<cj_run>, nb::arg("addresses"), stream);
  nb::class_<Chain>(module, "Chain")
      .def(nb::init<>())
      .def("append", [](Chain& chain, const Kernel& kernel,
                        const std::vector<Chain::Place>& places) { chain.steps.emplace_back(kernel, places); })
      .def("run", &Chain::run, nb::arg("bases"), stream, without_lock);
}

}  // namespace cj::python
