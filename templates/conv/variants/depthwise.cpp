#include "templates/conv/variants/depthwise.h"

#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"

namespace cj::conv {
namespace {

class Writer : Depthwise {
 public:
  explicit Writer(const Depthwise& plan) : Depthwise(plan) {}

  void write(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("depthwise", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::channel, box_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::channel, box_) : std::nullopt;
      for_each_box(builder, grid_, Outer(choice_.order), task, [&](const Span& groups, const Box& pixels) {
        const Box box = pixels.with(dim::channel, groups);
        const Tensor x = stager ? stager->stage(box) : site.x;
        tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
          tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
            even_tiles(
                builder, box[dim::width], choice_.tile,
                [&](const Span& columns) {
                  tiles(builder, groups, type_.lanes, [&](const Span& channels) {
                    const Box patch(box[dim::batch], channels, plane, lines, columns);
                    if (groups.size == conv_.groups && !stager) {
                      prefetch_inputs(conv_, target_, x, patch, lines.size);
                      prefetch_rows(conv_, target_, site.y, patch, lines.size);
                    }
                    output.put(box, compute_patch(x, panels.part(0, channels.begin, 0), patch));
                  });
                },
                true);
          });
        });
        output.flush(box);
      });
    });
  }

 private:
  void if_inside(Builder& builder, int d, const Index& position, const Builder::Body& body) const {
    builder.guard(position, choice_.staged ? ir::Range{} : conv_.window[d].inside(), body);
  }

  std::vector<Sum> compute_patch(const Tensor& x, const Tensor& w, const Box& patch) const {
    Builder& builder = *x.builder;
    const int64_t lines = patch.extents[dim::height], columns = patch.extents[dim::width];
    const RegisterTile sums(builder, type_, lines, columns);
    const Axis& down = conv_.window[dim::height];
    const int64_t unrolled_rows = lines > 1 ? down.kernel : 1;
    const int64_t row_taps = conv_.window[dim::width].kernel;
    sums.loop(conv_.window[dim::depth].kernel, down.kernel * row_taps, [&](const Index& kd) {
      const Index plane = conv_.window[dim::depth].position(patch.origin[dim::depth], kd);
      if_inside(builder, dim::depth, plane, [&] {
        sums.loop(down.kernel / unrolled_rows, unrolled_rows * row_taps, [&](const Index& kh) {
          for (const SharedInput& input : shared_inputs(down, lines, unrolled_rows)) {
            const Index row = down.position(patch.origin[dim::height], kh) + input.offset;
            if_inside(builder, dim::height, row, [&] {
              const Point start{patch.origin[dim::batch], patch.origin[dim::channel], plane, row};
              add_row(x, start, w.placed_at({0, 0, Index() - kd, Index() - kh}), input.uses, patch, sums);
            });
          }
        });
      });
    });

    std::vector<Sum> results;
    for (int64_t i = 0; i < lines * columns; ++i) {
      const Point first = moved(moved(patch.origin, dim::height, i / columns), dim::width, i % columns);
      results.push_back({sums.sum(i / columns, i % columns), {first, dim::channel, patch.extents[dim::channel]}});
    }
    return results;
  }

  /// Loads each element of one input row once, for all the lines and columns that read it.
  void add_row(const Tensor& x, const Point& row, const Tensor& w, const std::vector<SharedInput::Use>& lines,
               const Box& patch, const RegisterTile& sums) const {
    Builder& builder = *x.builder;
    const Axis& across = conv_.window[dim::width];
    const auto add_taps = [&](const Span& taps) {
      std::vector<Value> weights;
      for (const auto& [line, kh] : lines) {
        for (int64_t i = 0; i < taps.size; ++i)
          weights.push_back(builder.load(type_, w.at({0, 0, 0, kh, taps.begin + i})));
      }
      for (const SharedInput& input : shared_inputs(across, patch.extents[dim::width], taps.size)) {
        const Index column = across.position(patch.origin[dim::width], taps.begin) + input.offset;
        if_inside(builder, dim::width, column, [&] {
          const Value value =
              x.load(type_, {moved(row, dim::width, column), dim::channel, patch.extents[dim::channel]});
          for (int64_t i = 0; i < std::ssize(lines); ++i) {
            for (const auto& [output, kw] : input.uses)
              builder.accumulate(sums.sum(lines[i].output, output), weights[i * taps.size + kw], value);
          }
        });
      }
    };
    add_in_parts(sums.all(), across.kernel, 1, [&](const Span& part) { tiles(builder, part, choice_.taps, add_taps); });
  }
};

}  // namespace

void Depthwise::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant depthwise = Variant::of<Depthwise>("depthwise");

}  // namespace cj::conv
