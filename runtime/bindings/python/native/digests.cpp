// Tells whether weights have changed, by reading all of them: no counter sees every way to write to a tensor.
#include <nanobind/stl/vector.h>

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

void add_pieces(std::vector<Piece>& pieces, size_t number, const nb::dlpack::dltensor& tensor) {
  std::uint64_t seed = XXH3_64bits(&tensor.dtype, sizeof tensor.dtype);
  std::int64_t span = 1;
  for (int d = 0; d < tensor.ndim; ++d) {
    const std::array dimension{tensor.shape[d], tensor.strides[d]};
    seed = XXH3_64bits_withSeed(&dimension, sizeof dimension, seed);
    span = span == 0 || tensor.shape[d] == 0 ? 0 : span + (tensor.shape[d] - 1) * tensor.strides[d];
  }
  const auto* const start = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  const size_t bytes = span * tensor.dtype.bits / 8;
  for (size_t at = 0; at < bytes; at += piece_bytes)
    pieces.push_back({number, start + at, std::min(piece_bytes, bytes - at), seed + at});
}

std::vector<std::uint64_t> digests(const nb::sequence& tensors, int threads) {
  std::vector<Piece> pieces;
  size_t count = 0, bytes = 0;
  for (const nb::handle tensor : tensors) {
    const std::optional<nb::dlpack::dltensor> described = describe(tensor);
    if (!described) throw nb::python_error();
    add_pieces(pieces, count++, *described);
  }
  for (const Piece& piece : pieces) bytes += piece.bytes;
  const nb::gil_scoped_release release;
  // A team of another size would make OpenMP start and stop threads between this and the kernels.
#pragma omp parallel for num_threads(threads) schedule(static, 1) if (bytes > 4 * piece_bytes)
  for (Piece& piece : pieces) piece.hash = XXH3_64bits_withSeed(piece.start, piece.bytes, piece.hash);
  std::vector<std::uint64_t> all(count);
  for (const Piece& piece : pieces) all[piece.tensor] += piece.hash;
  return all;
}

}  // namespace

void bind_digests(nb::module_& module) { module.def("digests", digests); }

}  // namespace cj::python
