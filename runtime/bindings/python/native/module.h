// The parts of convjit._core, which _core.pyi describes. It trusts the addresses that the package gives it.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>
#include <convjit/convjit.hpp>
#include <cstdint>
#include <optional>

namespace cj::python {

namespace nb = nanobind;

using Address = std::uintptr_t;
using Stream = std::optional<Address>;
using Pointers = std::array<void*, 128>;  // a map has up to 120 inputs

/// By cj_type.
inline constexpr std::array dtype_names{"",         "uint8", "float32", "float64", "int64", "float16",
                                        "bfloat16", "int32", "uint64",  "bool",    "int8"};

template <auto Phase>
void execute(const convjit::Kernel& kernel, std::span<void* const> pointers, Stream stream) {
  const cj_execution how{.size = sizeof how, .stream = std::bit_cast<void*>(stream.value_or(0))};
  convjit::detail::check(Phase(kernel.handle(), pointers.data(), stream ? &how : nullptr));
}

void bind_digests(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_models(nb::module_& module);
void bind_shortcuts(nb::module_& module);

}  // namespace cj::python
