// One filter for each channel: vectors of channels, for a patch of outputs that share their inputs.
#include "templates/contraction.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/panels.h"
#include "templates/conv/stager.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

class Depthwise {
 public:
  static constexpr std::array knobs{Knob{"lines", 1, 8}, Knob{"tile", 1, 30}, Knob{"taps", 1, 16}, Knob{"vectors", 1, 1 << 30},
                                    Knob{"depth"},       Knob{"rows"},        Knob{"columns"},     Knob{"staged", 0, 1}};
  struct Choice {
    int64_t lines, tile;  // rows and columns of a patch
    int64_t taps;         // of a kernel row, in registers at once
    int64_t vectors;      // of channels in a box
    Pixels box;
    int64_t staged;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (!applies(conv)) return {};
    const int64_t all_vectors = ceil_divide(conv.groups, vector_for(target, conv.scalar, conv.groups).lanes);
    const bool is_native = conv.x.step(dim::channel) == 1;
    const int64_t in_line = cache_line_bytes / target.vector_bytes;
    std::vector<Choice> choices;
    for (int64_t lines = 1; lines <= std::min<int64_t>(conv.y.extents[dim::height], 2); ++lines) {
      Choice choice{.lines = lines, .tile = 0, .taps = balanced_size(conv.window[dim::width].kernel, target.vector_registers / 4 + 3)};
      const int64_t room = (target.vector_registers - registers(conv, choice)) / lines;
      if (room < 2) continue;
      choice.tile = balanced_size(conv.y.extents[dim::width], std::min<int64_t>(room, 14 / lines));
      for (const int64_t vectors : {all_vectors, balanced_size(all_vectors, is_native ? 8 * in_line : in_line, in_line)}) {
        choice.vectors = std::min(vectors, all_vectors);
        const int64_t sharing = ceil_divide(all_vectors, vectors) % target.threads == 0 ? 1 : target.threads;
        for (const Pixels& box : pixel_boxes(conv, {1, lines, 4 * choice.tile}, 3, 1 << 16, sharing)) {
          choice.box = box;
          for (choice.staged = is_native ? 0 : 1; choice.staged < 2; ++choice.staged) choices.push_back(choice);
        }
      }
    }
    return choices;
  }

  Depthwise(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.groups)),
        shape_{1, conv.groups, type_.lanes, 1},
        box_(box_extents(conv, std::min(choice.vectors * type_.lanes, conv.groups), choice.box)),
        grid_(box_grid(conv, target, box_[dim::channel], 1, choice.box)) {}

  Estimate estimate() const {
    if (!applies(conv_)) return decline("each group must have one channel and one filter");
    if (registers(conv_, choice_) > target_.vector_registers) return decline("the patch does not fit the registers");
    if (conv_.taps() > conv_.longest_sum()) return decline("a sum is too long to be accurate");
    if (choice_.lines > 1 && conv_.window[dim::height].kernel > 7) return decline("the kernel is too tall to unroll");
    if (!choice_.staged && conv_.x.step(dim::channel) != 1) return decline("this input has to be staged");
    if (const char* objection = choice_.staged ? Stager::objection(conv_, box_) : nullptr) return decline(objection);
    return {volume(conv_.y.extents) / volume(box_) * grid_.largest_share() * box_cycles() + Panels::cycles(conv_, target_, shape_)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("depthwise", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::channel, box_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::channel, box_) : std::nullopt;
      for_each_box(builder, grid_, task, [&](const Span& groups, const Box& pixels) {
        const Box box = pixels.with(dim::channel, groups);
        const Tensor x = stager ? stager->stage(box) : site.x;
        tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
          tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
            even_tiles(builder, box[dim::width], choice_.tile, [&](const Span& columns) {
              tiles(builder, groups, type_.lanes, [&](const Span& channels) {
                const Box patch(box[dim::batch], channels, plane, lines, columns);
                output.put(box, compute_patch(x, panels.part(0, channels.begin, 0), patch));
              });
            }, true);
          });
        });
        output.flush(box);
      });
    });
  }

 private:
  static bool applies(const Convolution& conv) { return conv.groups > 1 && conv.channels() == 1 && conv.filters() == 1; }

  static int64_t registers(const Convolution& conv, const Choice& choice) {
    const int64_t held = std::min(choice.lines, conv.window[dim::height].kernel) * choice.taps;
    return choice.lines * choice.tile + held + 2;  // an input, and a mask for it
  }

  double box_cycles() const {
    const int bytes = conv_.element_bytes();
    const Axis &down = conv_.window[dim::height], &across = conv_.window[dim::width];
    const double patches_across = real(ceil_divide(box_[dim::width], choice_.tile));
    const double strips = real(ceil_divide(box_[dim::height], choice_.lines));
    const double patches = real(box_[dim::depth] * ceil_divide(box_[dim::channel], type_.lanes)) * strips * patches_across;
    const double columns = real(box_[dim::width]) / patches_across, lines = real(box_[dim::height]) / strips;
    const auto inputs = [](const Axis& axis, double outputs, int64_t taps) {
      return std::min(outputs * real(taps), (outputs - 1) * real(axis.stride) + real((taps - 1) * axis.dilation + 1));
    };
    const int64_t taps = std::min(choice_.taps, across.kernel);
    const double rows = inputs(down, lines, down.kernel) * real(conv_.window[dim::depth].kernel);
    const double loads = rows * inputs(across, columns, taps) * real(across.kernel) / real(taps);
    const bool has_guards = !choice_.staged && across.is_padded() && box_[dim::width] < conv_.y.extents[dim::width];
    const double products = std::max(lines * columns, 8.0) * real(conv_.taps()) * (choice_.staged ? 1 : conv_.density());
    const double computing = patches * (issue_cycles(products, loads + lines * real(conv_.taps())) + 0.1 * loads + 2 * rows + 6) * (has_guards ? 1.05 : 1);

    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    const double x_bytes = Stager::bytes(conv_, box_);
    const double strip_bytes = (x_bytes / real(conv_.reach(box_)[dim::height]) * rows + volume(box_) * bytes / strips) / real(box_[dim::depth]);
    double fetching = fetch_cycles(target_, patches * loads * type_.lanes * bytes, strip_bytes);
    double reading = fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(box_), all_bytes);
    double writing = fetch_box_cycles(conv_, target_, conv_.y, box_, all_bytes) * (conv_.residual ? 2 : 1);
    if (!choice_.staged) fetching += std::exchange(reading, 0);
    if (!Output::is_buffered(conv_, dim::channel)) fetching += std::exchange(writing, 0);
    const double staging = choice_.staged ? Stager::cycles(conv_, target_, dim::channel, box_) + fetch_cycles(target_, 3 * x_bytes, x_bytes + 2 * volume(box_) * bytes) : 0;
    return overlapped(computing, fetching) + overlapped(staging, reading) +
           overlapped(Output::cycles(conv_, target_, type_, dim::channel, box_), writing) + 20;
  }

  void if_inside(Builder& builder, int d, const Index& position, const Builder::Body& body) const {
    builder.guard(position, choice_.staged ? ir::Range{} : conv_.window[d].inside(), body);
  }

  std::vector<Sum> compute_patch(const Tensor& x, const Tensor& w, const Box& patch) const {
    Builder& builder = *x.builder;
    const int64_t lines = patch.extents[dim::height], columns = patch.extents[dim::width];
    const RegisterTile sums(builder, type_, lines, columns);
    const Axis& down = conv_.window[dim::height];
    const int64_t unrolled_rows = lines > 1 ? down.kernel : 1;
    builder.loop(conv_.window[dim::depth].kernel, [&](const Index& kd) {
      const Index plane = conv_.window[dim::depth].position(patch.origin[dim::depth], kd);
      if_inside(builder, dim::depth, plane, [&] {
        builder.loop(down.kernel / unrolled_rows, [&](const Index& kh) {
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
  void add_row(const Tensor& x, const Point& row, const Tensor& w, const std::vector<SharedInput::Use>& lines, const Box& patch,
               const RegisterTile& sums) const {
    Builder& builder = *x.builder;
    const Axis& across = conv_.window[dim::width];
    tiles(builder, {0, across.kernel}, choice_.taps, [&](const Span& taps) {
      std::vector<Value> weights;
      for (const auto& [line, kh] : lines) {
        for (int64_t i = 0; i < taps.size; ++i) weights.push_back(builder.load(type_, w.at({0, 0, 0, kh, taps.begin + i})));
      }
      for (const SharedInput& input : shared_inputs(across, patch.extents[dim::width], taps.size)) {
        const Index column = across.position(patch.origin[dim::width], taps.begin) + input.offset;
        if_inside(builder, dim::width, column, [&] {
          const Value value = x.load(type_, {moved(row, dim::width, column), dim::channel, patch.extents[dim::channel]});
          for (int64_t i = 0; i < std::ssize(lines); ++i) {
            for (const auto& [output, kw] : input.uses) builder.accumulate(sums.sum(lines[i].output, output), weights[i * taps.size + kw], value);
          }
        });
      }
    });
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  Extents box_;  // the largest
  Grid grid_;
};

}  // namespace

constinit const Variant depthwise = variant_of<Depthwise>("depthwise");

}  // namespace cj::conv
