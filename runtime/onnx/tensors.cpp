#include "runtime/onnx/tensors.h"

#include <filesystem>
#include <fstream>

#include "templates/problem/fields.h"

namespace cj::onnx {

namespace fs = std::filesystem;

StoredTensor::StoredTensor(Message message) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
      case delimited(1): for_each_integer(message, [&](int64_t extent) { shape_.push_back(extent); }); break;
      case varint(2): type_ = message.get_int64(); break;
      case fixed32(4):
      case delimited(4):
      case fixed64(10):
      case delimited(10): append_reals(message, reals_); break;
      case varint(5):
      case delimited(5):
      case varint(7):
      case delimited(7):
      case varint(11):
      case delimited(11): for_each_integer(message, [&](int64_t number) { integers_.push_back(number); }); break;
      case delimited(8): name_ = message.get_string(); break;
      case delimited(9): raw_ = bytes_of(message); break;
      case delimited(13): add_external_key(message.get_message()); break;
      case varint(14): is_external_ = message.get_int64() == 1; break;
      default: message.skip();
    }
  }
}

void StoredTensor::add_external_key(Message entry) {
  std::string key, value;
  while (entry.next()) {
    switch (entry.tag_and_type()) {
      case delimited(1): key = entry.get_string(); break;
      case delimited(2): value = entry.get_string(); break;
      default: entry.skip();
    }
  }
  if (key == "location") location_ = value;
  if (key == "offset") offset_ = value;
  if (key == "length") length_ = value;
}

std::string StoredTensor::external_bytes(const std::optional<std::string>& folder, int64_t count) const {
  if (!folder)
    fail(Fault::invalid, "its data is in '{}', so the model must be given by its path", printable(location_));
  // Links are followed first, so that none leads out.
  std::error_code error;
  const fs::path home = fs::canonical(*folder, error), path = fs::weakly_canonical(home / location_, error);
  const fs::path inside = path.lexically_relative(home);
  if (home.empty() || inside.empty() || *inside.begin() == ".." || location_.find('\0') != std::string::npos)
    fail(Fault::invalid, "its data is in '{}', which is outside the model's folder", printable(location_));
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) fail(Fault::invalid, "cannot read its data in '{}': {}", printable(location_), error.message());

  const int64_t offset = offset_.empty() ? 0 : Field{"offset", offset_}.integer(0);
  const int64_t length = length_.empty() ? count : Field{"length", length_}.integer(0);
  if (length != count)
    fail(Fault::invalid, "it has {} bytes in '{}', but needs {}", length, printable(location_), count);
  if (offset > size || count > size - offset)
    fail(Fault::invalid, "'{}' has {} bytes, and is cut short before the end of its data", printable(location_), size);
  std::string bytes(count, '\0');
  if (!std::ifstream(path, std::ios::binary).seekg(offset).read(bytes.data(), count))
    fail(Fault::invalid, "cannot read its data in '{}'", printable(location_));
  return bytes;
}

graph::Array StoredTensor::read(const std::optional<std::string>& folder) const try {
  const graph::Element element = graph::element_numbered(type_);
  const int each = graph::bytes_of(element);
  if (is_external_) return {element, shape_, external_bytes(folder, graph::count_of(shape_) * each)};
  // Narrow integers, and the bits of the half types, are each stored as a whole varint.
  std::string narrowed;
  for (const int64_t& number : integers_) narrowed.append(reinterpret_cast<const char*>(&number), each);
  return {element, shape_, !raw_.empty() ? raw_ : !reals_.empty() ? reals_ : narrowed};
} catch (const Error& error) {
  fail(error.fault(), "the tensor '{}': {}", printable(name_), error.what());
}

}  // namespace cj::onnx
