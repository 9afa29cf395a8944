// What the readers of ONNX's messages share. Their fields have the numbers of onnx.proto.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace cj::onnx {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// Cases for `tag_and_type`. A field of another wire type is then skipped, and never read as what it is not.
constexpr std::uint32_t varint(int field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr std::uint32_t fixed32(int field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr std::uint32_t fixed64(int field) { return protozero::tag_and_type(field, Wire::fixed64); }
/// A text, a message, or packed numbers.
constexpr std::uint32_t delimited(int field) { return protozero::tag_and_type(field, Wire::length_delimited); }

inline std::string_view bytes_of(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// One integer, or many that are packed.
template <class Use>
void for_each_integer(Message& message, const Use& use) {
  if (message.wire_type() == Wire::varint) return void(use(message.get_int64()));
  for (const std::int64_t number : message.get_packed_int64()) use(number);
}

/// The bytes of one real number, or of many that are packed.
inline void append_reals(Message& message, std::string& bytes) {
  const auto append = [&](auto word) { bytes.append(reinterpret_cast<const char*>(&word), sizeof word); };
  if (message.wire_type() == Wire::fixed32) return append(message.get_fixed32());
  if (message.wire_type() == Wire::fixed64) return append(message.get_fixed64());
  bytes += bytes_of(message);
}

}  // namespace cj::onnx
