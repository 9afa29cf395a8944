// Tells whether weights have changed. Each function gives 8 bytes for each tensor, all in one object: a network has
// hundreds of tensors, and as many Python objects would have left the caches by the next call.
#include "runtime/bindings/python/native/dlpack.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace cj::python {
namespace {

constexpr size_t piece_bytes = 128 << 10;  // which threads share out

struct Piece {
  size_t tensor;
  const std::byte* start;
  size_t bytes;
  std::uint64_t hash;  // its seed at first
};

nb::bytes as_bytes(const std::vector<std::uint64_t>& words) {
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

nb::dlpack::dltensor described(nb::handle tensor) {
  const std::optional<nb::dlpack::dltensor> found = describe(tensor);
  if (!found) throw nb::python_error();
  return *found;
}

std::uint64_t hash_of_layout(const nb::dlpack::dltensor& tensor) {
  std::uint64_t hash = XXH3_64bits(&tensor.dtype, sizeof tensor.dtype);
  for (int d = 0; d < tensor.ndim; ++d) {
    const std::array dimension{tensor.shape[d], tensor.strides[d]};
    hash = XXH3_64bits_withSeed(&dimension, sizeof dimension, hash);
  }
  return hash;
}

/// From its first element to its last.
std::span<const std::byte> bytes_of(const nb::dlpack::dltensor& tensor) {
  std::int64_t span = 1;
  for (int d = 0; d < tensor.ndim; ++d)
    span = span == 0 || tensor.shape[d] == 0 ? 0 : span + (tensor.shape[d] - 1) * tensor.strides[d];
  return {static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
          static_cast<size_t>(span * tensor.dtype.bits / 8)};
}

void add_pieces(std::vector<Piece>& pieces, size_t number, const nb::dlpack::dltensor& tensor) {
  const std::uint64_t seed = hash_of_layout(tensor);
  const std::span<const std::byte> all = bytes_of(tensor);
  for (size_t at = 0; at < all.size(); at += piece_bytes)
    pieces.push_back({number, &all[at], std::min(piece_bytes, all.size() - at), seed + at});
}

/// A tensor that was made in inference mode has no version. A small one may be a stream's state, and costs little to
/// read.
std::uint64_t in_place_of_version(const nb::dlpack::dltensor& tensor) {
  constexpr size_t most_bytes = 32 << 10;
  const std::span<const std::byte> all = bytes_of(tensor);
  const bool is_read = tensor.device.device_type == nb::device::cpu::value && all.size() <= most_bytes;
  return is_read ? XXH3_64bits(all.data(), all.size()) : 0;
}

/// It reads all their bytes, since no counter sees every way to write to a tensor.
nb::bytes digests(const nb::list& tensors, int threads) {
  std::vector<Piece> pieces;
  size_t count = 0, bytes = 0;
  for (const nb::handle tensor : tensors) add_pieces(pieces, count++, described(tensor));
  for (const Piece& piece : pieces) bytes += piece.bytes;
  {
    const nb::gil_scoped_release release;
    // A team of another size would make OpenMP start and stop threads between this and the kernels.
#pragma omp parallel for num_threads(threads) schedule(static, 1) if (bytes > 4 * piece_bytes)
    for (Piece& piece : pieces) piece.hash = XXH3_64bits_withSeed(piece.start, piece.bytes, piece.hash);
  }
  std::vector<std::uint64_t> all(count);
  for (const Piece& piece : pieces) all[piece.tensor] += piece.hash;
  return as_bytes(all);
}

nb::bytes versions(const nb::list& tensors) {
  const nb::str is_inference = nb::steal<nb::str>(PyUnicode_InternFromString("is_inference")),
                version = nb::steal<nb::str>(PyUnicode_InternFromString("_version"));
  std::vector<std::uint64_t> all;
  all.reserve(tensors.size());
  for (const nb::handle tensor : tensors) {
    const nb::dlpack::dltensor layout = described(tensor);
    const bool is_counted = !nb::cast<bool>(nb::getattr(tensor, is_inference)());
    const std::array<std::uint64_t, 3> marks{
        std::bit_cast<Address>(tensor.ptr()), std::bit_cast<Address>(layout.data) + layout.byte_offset,
        is_counted ? nb::cast<std::uint64_t>(nb::getattr(tensor, version)) : in_place_of_version(layout)};
    all.push_back(XXH3_64bits_withSeed(&marks, sizeof marks, hash_of_layout(layout)));
  }
  return as_bytes(all);
}

nb::bytes identities(const nb::list& tensors) {
  std::vector<std::uint64_t> all;
  all.reserve(tensors.size());
  for (const nb::handle tensor : tensors) all.push_back(std::bit_cast<Address>(tensor.ptr()));
  return as_bytes(all);
}

}  // namespace

void bind_digests(nb::module_& module) {
  module.def("digests", digests);
  module.def("versions", versions);
  module.def("identities", identities);
}

}  // namespace cj::python
