#include "templates/blocks/patches.h"

namespace cj {

Box mapped(Builder& builder, const AllBins& bins, Box box, Span (Bins::*map)(Builder&, const Span&) const) {
  for (int d = first_axis; d < rank; ++d) box = box.with(d, (bins[d].*map)(builder, box[d]));
  return box;
}

void for_each_patch(Builder& builder, const Box& box, int along, int64_t rows, int64_t columns, int64_t lanes,
                    const std::function<void(const Box&)>& body) {
  tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
    tiles(builder, box[dim::height], rows, [&](const Span& down) {
      const auto visit = [&](const Span& across) {
        tiles(builder, box[along], lanes, [&](const Span& part) {
          body(Box(box[dim::batch], box[dim::channel], plane, down, across).with(along, part));
        });
      };
      tiles(builder, box[dim::width], columns, visit, true);
    });
  });
}

std::vector<Lanes> vectors_of(const Box& patch, int along, Type type) {
  std::vector<Lanes> vectors;
  const int64_t columns = patch.extents[dim::width];
  for (int64_t pixel = 0; pixel < patch.extents[dim::height] * columns; ++pixel) {
    const Point point = moved(moved(patch.origin, dim::height, pixel / columns), dim::width, pixel % columns);
    for (int64_t first = 0; first < patch.extents[along]; first += type.lanes) {
      vectors.push_back(
          {moved(point, along, first), along, std::min<int64_t>(type.lanes, patch.extents[along] - first)});
    }
  }
  return vectors;
}

void for_each_covering_window(Builder& builder, const AllBins& bins, const Box& patch,
                              const std::function<bool(int d)>& unrolls,
                              const std::function<void(const Box&, const std::vector<Walk::Use>&)>& visit) {
  std::array<Walk, rank> walks;
  for (int d = first_axis; d < rank; ++d) walks[d] = bins[d].outputs_of(builder, patch[d], unrolls(d));
  const std::function<void(int, const Box&, const std::vector<Walk::Use>&)> descend =
      [&](int d, const Box& window, const std::vector<Walk::Use>& uses) {
        if (d == rank) return visit(window, uses);
        builder.loop(0, walks[d].steps, [&](const Index& step) {
          walks[d].take(step, [&](const Index& position, const std::vector<Walk::Use>& along_axis) {
            std::vector<Walk::Use> both;
            for (const Walk::Use& outer : uses) {
              for (const auto& [target, tap] : along_axis)
                both.push_back({outer.target * patch.extents[d] + target, outer.tap * bins[d].axis.kernel + tap});
            }
            descend(d + 1, window.with(d, {position}), both);
          });
        });
      };
  descend(first_axis, patch, {{0, 0}});
}

}  // namespace cj
