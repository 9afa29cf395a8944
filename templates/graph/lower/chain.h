// Fuses neighbouring steps by having them take turns on strips of rows. Each step goes as far as the later ones need,
// so nothing is computed twice. A tensor that only these steps use shrinks to a buffer of a few rows, which stays in
// L2.
#pragma once

#include <algorithm>

#include "templates/graph/lower/rows.h"

namespace cj::graph {

class Chain {
 public:
  /// If the last step reduces over the rows, it is split: one for each row joins the chain, and another follows it.
  /// `is_private` says of a storage whether no other steps use it.
  Chain(std::span<const Step* const> steps, std::function<bool(size_t)> is_private);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  const std::vector<Rows>& steps() const { return steps_; }
  /// The step with the fewest rows, by which heights are measured.
  const Rows& leader() const { return *std::ranges::min_element(steps_, {}, &Rows::count); }
  /// Strips end with images: a height above an image's counts as whole ones.
  int64_t strips(int64_t height) const;
  /// The rows of a step that so many strips cover.
  int64_t rows_after(const Rows& rows, int64_t height, int64_t strips) const;
  bool writes(size_t storage) const { return writer_of(storage) != nullptr; }
  bool is_buffered(size_t storage) const { return storage != row_totals && is_private_(storage); }

  /// Adds the strips' steps, and shrinks the storages that become buffers.
  void write(int64_t height, Steps& out) const;

  /// Stands for the storage of a split reduction, until it is written.
  static constexpr size_t row_totals = SIZE_MAX;

 private:
  struct Buffer {
    int64_t start = 0, end = 0;  // the offsets of the tensor that it holds
    int64_t elements = 0;
  };
  const Step* writer_of(size_t storage) const;
  std::vector<std::vector<Step>> parts_of_strip(int64_t height, int64_t strip, std::vector<int64_t>& done) const;
  void slide(size_t storage, Buffer& buffer, const std::vector<int64_t>& done, Steps& out) const;

  std::optional<Step> by_rows_, total_;
  std::vector<Rows> steps_;
  std::function<bool(size_t)> is_private_;
};

}  // namespace cj::graph
