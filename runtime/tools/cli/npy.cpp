#include "runtime/tools/cli/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/ir/elements.h"

namespace cj::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::uint64_t unsigned_in(std::string_view bytes, bool is_big_endian = false) {
  std::uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    number = number << 8 | static_cast<unsigned char>(bytes[is_big_endian ? i : bytes.size() - 1 - i]);
  return number;
}

double from_half(std::uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  double size = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

class ElementType {
 public:
  explicit ElementType(std::string_view description) {
    constexpr auto known = std::to_array<std::string_view>(
        {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "f16"});
    const std::string_view code =
        description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
    if (std::ranges::count(known, code) == 0)
      fail(Fault::invalid, "its type '{}' is not a real number's", printable(description));
    is_big_endian_ = description.front() == '>';
    kind_ = code.front();
    bytes_ = code == "f16" ? sizeof(long double) : code.back() - '0';
  }

  size_t bytes() const { return bytes_; }

  double value_of(std::string_view element) const {
    if (bytes_ > sizeof(double)) return extended(std::string(element));
    const std::uint64_t bits = unsigned_in(element, is_big_endian_);
    const size_t unused = 64 - 8 * bytes_;
    if (kind_ == 'i') return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
    if (kind_ != 'f') return static_cast<double>(bits);
    if (bytes_ == 2) return from_half(bits);
    return bytes_ == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
  }

 private:
  double extended(std::string element) const {
    if (is_big_endian_) std::ranges::reverse(element);
    long double number = 0;
    std::memcpy(&number, element.data(), sizeof number);
    return static_cast<double>(number);
  }

  bool is_big_endian_;
  char kind_;
  size_t bytes_;
};

/// The header is a Python dictionary. Returns it from the start of one key's value.
std::string_view entry(std::string_view header, std::string_view key) {
  const size_t place = std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  const size_t value =
      place == std::string_view::npos ? place : header.find_first_not_of(": \t", place + key.size() + 2);
  if (value == std::string_view::npos) fail(Fault::invalid, "its header lacks '{}'", key);
  return header.substr(value);
}

std::string_view enclosed(std::string_view value, std::string_view key, std::string_view openers,
                          std::string_view closers) {
  const size_t end = value.find_first_of(closers, 1);
  if (openers.find(value.front()) == std::string_view::npos || end == std::string_view::npos) {
    fail(Fault::invalid, "its header's '{}' does not describe an array of numbers", key);
  }
  return value.substr(1, end - 1);
}

std::vector<int64_t> parse_shape(std::string_view header) {
  const Field field{"shape", enclosed(entry(header, "shape"), "shape", "(", ")")};
  std::vector<int64_t> shape;
  for (const std::string_view part : split(field.value, ',')) {
    for (const std::string_view word : split_words(part))
      shape.push_back(field.integer_in(word.substr(0, word.find('L')), 0));
  }
  return shape;
}

/// Where an element lies among all, if the first axis is the fastest.
size_t fortran_place(int64_t row_major, const std::vector<int64_t>& shape) {
  int64_t place = 0;
  for (size_t axis = shape.size(); axis-- > 0; row_major /= shape[axis])
    place = place * shape[axis] + row_major % shape[axis];
  return place;
}

}  // namespace

Npy parse_npy(std::string_view bytes) {
  const auto take = [&](size_t count) {
    if (bytes.size() < count) fail(Fault::invalid, "it is truncated within its header");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  if (!bytes.starts_with(magic)) fail(Fault::invalid, "it is not an .npy file");
  const std::uint64_t version = unsigned_in(take(magic.size() + 2).substr(magic.size(), 1));
  if (version < 1 || version > 3)
    fail(Fault::unsupported, "it has version {} of the .npy format, which is unknown", version);
  const std::string_view header = take(unsigned_in(take(version == 1 ? 2 : 4)));

  const ElementType type(enclosed(entry(header, "descr"), "descr", "'\"", "'\""));
  const std::string_view order = entry(header, "fortran_order");
  const bool is_fortran = order.starts_with("True");
  if (!is_fortran && !order.starts_with("False"))
    fail(Fault::invalid, "its header's 'fortran_order' is neither True nor False");
  Npy array{parse_shape(header), {}};
  const int64_t count = measure::element_count(array.shape);
  const auto needed = static_cast<size_t>(checked_multiply(count, static_cast<int64_t>(type.bytes())));
  if (bytes.size() != needed) {
    fail(Fault::invalid, "it is {}: its shape needs {} bytes of data, and it has {}",
         bytes.size() < needed ? "truncated" : "too long", needed, bytes.size());
  }
  array.values.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    array.values[i] =
        type.value_of(bytes.substr((is_fortran ? fortran_place(i, array.shape) : i) * type.bytes(), type.bytes()));
  }
  return array;
}

std::string spell_npy(const Npy& array, ir::Scalar scalar) {
  if (scalar == ir::Scalar::bf16) scalar = ir::Scalar::f32;  // NumPy has no such type
  const int size = ir::bytes_of(scalar);
  std::string header =
      fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({},), }}",
                  ir::is_signed_integer(scalar) ? 'i' : ir::name_of(scalar)[0], size, fmt::join(array.shape, ", "));
  constexpr int64_t preamble = 10, alignment = 64;
  header.resize(round_up(preamble + std::ssize(header) + 1, alignment) - preamble - 1, ' ');
  header += '\n';

  std::string bytes(magic);
  const auto append = [&](std::uint64_t number, int count) {
    for (int i = 0; i < count; ++i) bytes += static_cast<char>(number >> (8 * i));
  };
  append(1, 2);
  append(header.size(), 2);
  bytes += header;
  const size_t start = bytes.size();
  bytes.resize(start + array.values.size() * size);
  for (int64_t i = 0; i < std::ssize(array.values); ++i) ir::write_element(scalar, &bytes[start], i, array.values[i]);
  return bytes;
}

}  // namespace cj::cli
