// Repeats a call that Python has planned and checked, since to describe its arrays there would take longer than a small
// kernel.
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "runtime/bindings/python/native/dlpack.h"

namespace cj::python {
namespace {

/// All that a plan depends on, as bytes.
class Key {
 public:
  Key() { bytes.reserve(512); }

  /// Numbers, words and None, in tuples and lists.
  void add_parameter(PyObject* value) {
    if (PyLong_Check(value)) {
      int overflow = 0;
      add('i', PyLong_AsLongLongAndOverflow(value, &overflow));
      is_whole &= overflow == 0;
    } else if (PyTuple_Check(value)) {
      add_items(value, PyTuple_Size(value), PyTuple_GetItem);
    } else if (PyList_Check(value)) {
      add_items(value, PyList_Size(value), PyList_GetItem);
    } else if (PyFloat_Check(value)) {
      add('f', PyFloat_AsDouble(value));
    } else if (PyUnicode_Check(value)) {
      Py_ssize_t size = 0;
      const char* const text = PyUnicode_AsUTF8AndSize(value, &size);
      text ? add_all(text, size) : void(give_up());
    } else {
      bytes += 'n';
      is_whole &= value == Py_None;
    }
  }

  /// Returns its address.
  void* add_array(nb::handle array) {
    add('T', std::bit_cast<Address>(Py_TYPE(array.ptr())));  // a subclass, such as a masked array, may mean more
    if (PyObject_CheckBuffer(array.ptr())) {
      Py_buffer buffer;
      if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) return give_up();
      add_all(buffer.format, std::ssize(std::string_view(buffer.format)));
      add_all(buffer.shape, buffer.ndim);
      add_all(buffer.strides, buffer.ndim);
      void* const data = aligned(buffer.buf, buffer.itemsize);
      PyBuffer_Release(&buffer);
      return data;
    }
    const std::optional<nb::dlpack::dltensor> tensor = describe(array);
    if (!tensor) return give_up();
    add('d', tensor->device);
    add('t', tensor->dtype);
    add_all(tensor->shape, tensor->ndim);
    add_all(tensor->strides, tensor->strides ? tensor->ndim : 0);
    return aligned(static_cast<std::byte*>(tensor->data) + tensor->byte_offset, tensor->dtype.bits / 8);
  }

  std::string bytes;
  bool is_whole = true;

 private:
  void add_items(PyObject* sequence, Py_ssize_t count, PyObject* (*item)(PyObject*, Py_ssize_t)) {
    add('(', count);
    is_whole &= ++depth_ < 8;  // a list may hold itself
    for (Py_ssize_t i = 0; is_whole && i < count; ++i) add_parameter(item(sequence, i));
    --depth_;
  }
  template <class Value>
  void add(char kind, const Value& value) {
    (bytes += kind).append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  template <class Value>
  void add_all(const Value* values, Py_ssize_t count) {
    add('*', count);
    bytes.append(reinterpret_cast<const char*>(values), count * sizeof *values);
  }
  void* aligned(void* data, Py_ssize_t element_bytes) {
    is_whole &= data && element_bytes > 0 && std::bit_cast<Address>(data) % element_bytes == 0;
    return data;
  }
  void* give_up() {
    PyErr_Clear();
    is_whole = false;
    return nullptr;
  }

  int depth_ = 0;
};

class Shortcuts {
 public:
  explicit Shortcuts(size_t capacity) : capacity_(capacity) {}

  void add(nb::handle parameters, const nb::tuple& inputs, const convjit::Kernel& kernel,
           const std::vector<nb::callable>& allocators, const nb::callable& stream) {
    Pointers unused{};
    if (calls_.size() >= capacity_) calls_.clear();
    if (const Key key = key_of(parameters, inputs, unused); key.is_whole)
      calls_[key.bytes] = std::make_shared<const Call>(Call{kernel, allocators, stream});
  }

  nb::list run(nb::handle parameters, const nb::tuple& inputs) const {
    Pointers pointers{};
    nb::list outputs;
    Key key = key_of(parameters, inputs, pointers);
    const auto found = calls_.find(key.bytes);
    if (!key.is_whole || found == calls_.end()) return outputs;
    const std::shared_ptr<const Call> call = found->second;  // another thread may clear the rest
    for (size_t i = inputs.size(); const nb::callable& allocate : call->allocators) {
      const nb::object output = allocate();
      pointers.at(i++) = key.add_array(output);
      outputs.append(output);
    }
    const Stream stream = call->kernel.device() < 0 ? Stream() : nb::cast<Address>(call->stream(call->kernel.device()));
    {
      const nb::gil_scoped_release release;
      execute<cj_run>(call->kernel, pointers, stream);
    }
    return outputs;
  }

 private:
  struct Call {
    convjit::Kernel kernel;
    std::vector<nb::callable> allocators;
    nb::callable stream;
  };

  static Key key_of(nb::handle parameters, const nb::tuple& inputs, Pointers& pointers) {
    Key key;
    key.add_parameter(parameters.ptr());
    for (size_t i = 0; const nb::handle input : inputs) pointers.at(i++) = key.add_array(input);
    return key;
  }

  size_t capacity_;
  std::unordered_map<std::string, std::shared_ptr<const Call>> calls_;
};

}  // namespace

void bind_shortcuts(nb::module_& module) {
  nb::class_<Shortcuts>(module, "Shortcuts")
      .def(nb::init<size_t>())
      .def("add", &Shortcuts::add)
      .def("run", &Shortcuts::run);
}

}  // namespace cj::python
