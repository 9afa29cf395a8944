// The parts of DLPack that nanobind does not cover.
#pragma once

#include <nanobind/ndarray.h>

#include <array>

#include "runtime/bindings/python/native/module.h"

namespace cj::python {

/// Through the table of functions that a tensor's type may have, which is far quicker than an export. If it gives
/// nothing, a Python error is set.
inline std::optional<nb::dlpack::dltensor> describe(nb::handle array) {
  struct Exchange {  // as far as it is used here
    std::uint32_t major, minor;
    std::array<void*, 4> others;
    int (*describe)(void* object, nb::dlpack::dltensor* tensor);
  };
  static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(array.type(), name, nb::none());
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (!exchange) return std::nullopt;
  if (exchange->major != 1 || !exchange->describe) {
    PyErr_SetString(PyExc_TypeError, "the tensor's version of DLPack is not known");
    return std::nullopt;
  }
  nb::dlpack::dltensor tensor;
  return exchange->describe(array.ptr(), &tensor) == 0 ? std::optional(tensor) : std::nullopt;
}

/// Whether an exported capsule says that its memory is a copy. Only those of DLPack 1.0 and later can.
inline bool is_flagged_as_copy(nb::handle capsule) {
  struct Versioned {  // likewise
    std::uint32_t major, minor;
    std::array<void*, 2> others;
    std::uint64_t flags;
  };
  constexpr const char* name = "dltensor_versioned";
  constexpr std::uint64_t is_copied = 2;
  return PyCapsule_IsValid(capsule.ptr(), name) != 0 &&
         (static_cast<const Versioned*>(PyCapsule_GetPointer(capsule.ptr(), name))->flags & is_copied) != 0;
}

}  // namespace cj::python
