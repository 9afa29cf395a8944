#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "runtime/bindings/python/native/dlpack.h"

namespace cj::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Type = nb::dlpack::dtype;

const std::map<Code, std::string> kinds{{Code::Int, "int"},
                                        {Code::UInt, "uint"},
                                        {Code::Float, "float"},
                                        {Code::Bfloat, "bfloat"},
                                        {Code::Complex, "complex"}};
constexpr Type boolean{static_cast<std::uint8_t>(Code::Bool), 8, 1};  // its name has no width

std::string name_of(Type type) {
  if (type == boolean) return "bool";
  const auto kind = kinds.find(static_cast<Code>(type.code));
  return (kind == kinds.end() || type.lanes != 1 ? "unknown" : kind->second) + std::to_string(type.bits);
}

Type type_named(const std::string& name) {
  if (name == "bool") return boolean;
  const size_t digits = name.find_first_of("123456789");
  for (const auto& [code, kind] : kinds) {
    if (kind == name.substr(0, digits))
      return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(std::stoi(name.substr(digits))), 1};
  }
  throw convjit::Error(CJ_INVALID, "there is no type " + name);
}

/// A DLPack tensor, whose memory lasts as long as this does.
struct View {
  nb::tuple description() const {
    const auto tuple_of = [&](const std::int64_t* numbers) {
      return nb::tuple(nb::cast(std::vector(numbers, numbers + array.ndim())));
    };
    return nb::make_tuple(tuple_of(array.shape_ptr()), tuple_of(array.stride_ptr()), name_of(array.dtype()),
                          array.device_id());
  }
  nb::ndarray<nb::ro> array;
};

nb::ndarray<nb::array_api> device_array(const std::vector<size_t>& shape, const std::vector<std::int64_t>& strides,
                                        const std::string& type, int device, size_t bytes) {
  auto buffer = std::make_unique<convjit::DeviceBuffer>(bytes, device);
  void* const data = buffer->data();
  const nb::capsule owner(buffer.release(),
                          [](void* kept) noexcept { delete static_cast<convjit::DeviceBuffer*>(kept); });
  return {data, shape.size(), shape.data(), owner, strides.data(), type_named(type), nb::device::cuda::value, device};
}

Address address_of(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  const auto address = std::bit_cast<Address>(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

}  // namespace

void bind_memory(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def(nb::init<nb::ndarray<nb::ro>>())
      .def_prop_ro("description", &View::description)
      .def_prop_ro("address", [](const View& view) { return std::bit_cast<Address>(view.array.data()); });
  module.def("is_writable", [](nb::handle array) {
    nb::ndarray<> writable;
    return nb::try_cast(array, writable, false);
  });
  module.def("device_array", device_array);
  module.def("address", address_of);
  module.def("is_flagged_as_copy", is_flagged_as_copy);
}

}  // namespace cj::python
