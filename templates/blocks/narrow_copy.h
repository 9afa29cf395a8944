// Copies into buffers whose elements are narrower than the lanes of a vector, as dot products read them. Where the
// layouts allow it, the bytes move as whole words.
#pragma once

#include "templates/blocks/copy.h"

namespace cj {

inline constexpr int word_bytes = 4;

/// Whether these channels are so few, and so lie, that each pixel is best given one word.
bool joins_planes(const Layout& source, int64_t channels, ir::Scalar element);

/// `scalar` is that of the values where they have to be converted. Integers get `shift` added.
void copy_narrow(const Target& target, ir::Scalar scalar, const Tensor& source, Box box, const Tensor& destination,
                 int64_t shift);
/// The number is 0 unless the elements are bytes.
void fill_narrow(const Target& target, ir::Scalar scalar, const Tensor& tensor, Box box, int64_t number);

/// The instructions of `copy_narrow`.
void count_narrow_copy(const Tally& tally, ir::Scalar from, const Layout& source, const Extents& extents, ir::Scalar to,
                       const Layout& destination);

}  // namespace cj
