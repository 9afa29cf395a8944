// One filter for each channel: vectors of channels, for a patch of outputs that share their inputs. An integer
// takes a whole lane, and the dot product of halves multiplies it, since the upper half of each weight is 0.
#include "templates/blocks/contraction.h"
#include "templates/conv/leaf.h"
#include "templates/conv/panels.h"

namespace cj::conv {
namespace {

class Depthwise final : public Leaf {
 public:
  static constexpr std::array knobs{
      Knob{"lines", 1, 8}, Knob{"tile", 1, 30}, Knob{"taps", 1, 16},  Knob{"vectors", 1, 1 << 30}, Knob{"depth"},
      Knob{"rows"},        Knob{"columns"},     Knob{"staged", 0, 1}, Knob{"order", 0, 1}};
  struct Choice {
    int64_t lines, tile;  // rows and columns of a patch
    int64_t taps;         // of a kernel row, in registers at once
    int64_t vectors;      // of channels in a box
    Pixels box;
    int64_t staged;
    int64_t order;  // an Outer
  };

  Depthwise(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("depthwise", conv, target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.groups)),
        panels_{1, conv.groups, type_.lanes, 1, Multiplier::basic(conv.stored)},
        box_(box_extents(conv, std::min(choice.vectors * type_.lanes, conv.groups), choice.box)) {
    grid_ = block_grid(conv, target, box_[dim::channel], 1, choice.box, Outer(choice.order));
    source_ = {conv.x, conv.window, type_, dim::channel, box_, choice.staged != 0};
    if (conv.is_integer()) source_.narrow_to(narrow_input(conv, panels_.multiplier));
    sink_ = sink_for(type_, dim::channel, box_);
  }

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (!applies(conv)) return {};
    const int64_t lanes = vector_for(target, conv.scalar, conv.groups).lanes;
    const int64_t all_vectors = ceil_divide(conv.groups, lanes);
    const bool is_native = conv.x.step(dim::channel) == 1;
    const int64_t in_line = cache_line_bytes / target.vector_bytes;
    std::vector<Choice> choices;
    for (int64_t lines = 1; lines <= std::min<int64_t>(conv.y.extents[dim::height], 2); ++lines) {
      for (Choice choice : patches(conv, target, lines)) {
        for (const int64_t vectors : is_native ? std::vector{all_vectors, 8 * in_line, 4 * in_line, 2 * in_line}
                                               : std::vector<int64_t>{all_vectors, in_line, 1}) {
          choice.vectors = std::min(balanced_size(all_vectors, vectors, std::min(vectors, in_line)), all_vectors);
          const int64_t blocks = ceil_divide(all_vectors, choice.vectors);
          for (const Pixels& box : pixel_boxes(conv, {1, lines, 4 * choice.tile}, 3, 1 << 16, target.threads, blocks)) {
            choice.box = box;
            const bool stays_near =
                volume(conv.reach(box_extents(conv, choice.vectors * lanes, box))) * conv.element_bytes() <=
                    real(target.l2_bytes) ||
                box.rows <= lines;
            for (choice.staged = is_native ? 0 : 1; choice.staged < (stays_near ? 2 : 1); ++choice.staged)
              choices.push_back(choice);
          }
        }
      }
    }
    return choices;
  }

  const char* objection() const {
    if (!applies(conv_)) return "each group must have one channel and one filter";
    if (registers(conv_, choice_) > target_.vector_registers) return "the patch does not fit the registers";
    if (!conv_.is_accurate(conv_.taps())) return "a sum is too long to be accurate";
    if (choice_.lines > 1 && conv_.window[dim::height].kernel > 7) return "the kernel is too tall to unroll";
    if (!choice_.staged && conv_.x.step(dim::channel) != 1) return "this input has to be staged";
    return source_.objection();
  }

  void count(const Tally& tally) const {
    const int bytes = conv_.result_bytes();
    const Axis &down = conv_.window[dim::height], &across = conv_.window[dim::width];
    const double in_strip = real(ceil_divide(box_[dim::width], choice_.tile));
    const double strips = real(ceil_divide(box_[dim::height], choice_.lines));
    const double patches = real(box_[dim::depth] * ceil_divide(box_[dim::channel], type_.lanes)) * strips * in_strip;

    // Of the mean patch. With fewer than eight sums, their latency sets the pace.
    const double columns = real(box_[dim::width]) / in_strip, lines = real(box_[dim::height]) / strips;
    const auto inputs = [](const Axis& axis, double outputs, int64_t taps) {
      return std::min(outputs * real(taps), (outputs - 1) * real(axis.stride) + real((taps - 1) * axis.dilation + 1));
    };
    const int64_t taps = std::min(choice_.taps, across.kernel);
    const double rows = inputs(down, lines, down.kernel) * real(conv_.window[dim::depth].kernel);
    const double loads = rows * inputs(across, columns, taps) * real(across.kernel) / real(taps);
    const double products =
        std::max(lines * columns, 8.0) * real(conv_.taps()) * (choice_.staged ? 1 : conv_.density());

    const double x_bytes = source_.bytes(), y_bytes = volume(box_) * bytes;
    const double strip_bytes =
        (x_bytes / real(conv_.reach(box_)[dim::height]) * rows + y_bytes / strips) / real(box_[dim::depth]) +
        real(conv_.taps() * box_[dim::channel]) * bytes;
    // The pixels that a patch reads in place may compete for a few sets of L1.
    const double room = usable_lines(target_, choice_.staged ? 0 : conv_.x.strides[dim::width] * bytes),
                 pixels = rows * inputs(across, columns, across.kernel);
    const double streams = conv_.x.step(dim::channel) == 1 ? 0 : real(box_[dim::channel]);
    // Only a box with all channels prefetches. The others wait for each of their short runs.
    const bool waits = is_far(conv_, target_) && has_packed_pixels(conv_.x) && box_[dim::channel] < conv_.groups;

    panels_.count(tally, conv_);
    const BlockTally block = count_blocks(tally, volume(conv_.y.extents) / volume(box_));
    const Tally patch = block.computing.times(patches);
    patch.products(products, loads + lines * real(conv_.taps()));
    patch.add(Price::depthwise_row, rows);
    patch.add(Price::tile);
    if (conv_.converts() && !choice_.staged) patch.add(Price::conversion, loads);
    patch.add(Price::depthwise_crowding,
              loads * std::clamp((pixels + lines * columns) / room - tally[Price::miss_onset], 0.0, 2.0));
    if (pixels > room) patch.add(Price::depthwise_conflict, loads);
    block.fetching.times(Price::depthwise_reread).fetch(patches * loads * type_.lanes * bytes, strip_bytes);
    if (choice_.staged) {
      source_.count_staging(block.staging);
      block.staging.times(Price::staged_write).fetch(x_bytes, x_bytes + 2 * y_bytes);
    }
    const Tally reading = block.reading.times(waits ? Price::depthwise_waiting_read : Price::depthwise_read);
    source_.count_reading(reading, footprint());
    if (streams > 0) source_.count_reading(reading.times(Price::depthwise_plane).times(streams), footprint());
    count_finishing(block.finishing);
    count_writing(block.writing.times(Price::depthwise_write), box_);
  }

  Packed pack(const Context& context) const override { return {panels_.pack(context)}; }
  Compute open(const Task& task) const override {
    return [=, this](const Span& groups, const Box& pixels) { compute(task, pixels.with(dim::channel, groups)); };
  }

 private:
  static bool applies(const Convolution& conv) { return conv.groups > 1 && conv.is_depthwise(); }

  static int64_t registers(const Convolution& conv, const Choice& choice) {
    const int64_t held = std::min(choice.lines, conv.window[dim::height].kernel) * choice.taps;
    return choice.lines * choice.tile + held + 2;  // an input, and a mask or a product
  }

  /// With as many taps in registers as is usual, and with fewer if that makes room for more columns.
  static std::vector<Choice> patches(const Convolution& conv, const Target& target, int64_t lines) {
    std::vector<Choice> choices;
    for (const int64_t taps : {target.vector_registers / 4 + 3, target.vector_registers / 4 + 1, 3}) {
      Choice choice{.lines = lines, .tile = 0, .taps = balanced_size(conv.window[dim::width].kernel, taps)};
      const int64_t room = (target.vector_registers - registers(conv, choice)) / lines;
      if (room < 2) continue;
      choice.tile = balanced_size(conv.y.extents[dim::width], std::min<int64_t>(room, 14 / lines));
      if (choices.empty() || choice.tile > choices.back().tile) choices.push_back(choice);
    }
    return choices;
  }

  void compute(const Task& task, const Box& box) const {
    const Context& context = task.context;
    Builder& builder = context.builder;
    const Tensor x = task.read(box);
    tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
      tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
        const auto visit = [&](const Span& columns) {
          tiles(builder, box[dim::channel], type_.lanes, [&](const Span& channels) {
            const Box patch(box[dim::batch], channels, plane, lines, columns);
            if (box.extents[dim::channel] == conv_.groups && !choice_.staged) {
              prefetch_inputs(conv_, target_, x, patch, lines.size);
              prefetch_rows(conv_, target_, context.y, patch, lines.size);
            }
            const Tensor w = panels_.part(context, panels_.start(context, task.packed[0], 0, channels.begin));
            task.sink.put(box, compute_patch(x, w, patch), 0);
          });
        };
        even_tiles(builder, box[dim::width], choice_.tile, visit, true);
      });
    });
    task.sink.flush(box);
  }

  void if_inside(Builder& builder, int d, const Index& position, const Builder::Body& body) const {
    builder.guard(position, choice_.staged ? ir::Range{} : conv_.window[d].inside(), body);
  }

  std::vector<Sum> compute_patch(const Tensor& x, const Tensor& w, const Box& patch) const {
    Builder& builder = *x.builder;
    const int64_t lines = patch.extents[dim::height], columns = patch.extents[dim::width];
    const RegisterTile sums(builder, type_, lines, columns, panels_.multiplier);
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

    return sums.results([&](int64_t line, int64_t column) -> Lanes {
      return {moved(moved(patch.origin, dim::height, line), dim::width, column), dim::channel,
              patch.extents[dim::channel]};
    });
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
          weights.push_back(sums.load_vector(w.at({0, 0, 0, kh, taps.begin + i})));
      }
      for (const SharedInput& input : shared_inputs(across, patch.extents[dim::width], taps.size)) {
        const Index column = across.position(patch.origin[dim::width], taps.begin) + input.offset;
        if_inside(builder, dim::width, column, [&] {
          Value value = x.load(type_, {moved(row, dim::width, column), dim::channel, patch.extents[dim::channel]});
          if (conv_.zero != 0 && !choice_.staged) value = value + real(-conv_.zero);
          for (int64_t i = 0; i < std::ssize(lines); ++i) {
            for (const auto& [output, kw] : input.uses)
              builder.accumulate(sums.sum(lines[i].output, output), weights[i * taps.size + kw], value,
                                 panels_.multiplier.op);
          }
        });
      }
    };
    add_in_parts(sums.all(), across.kernel, 1, [&](const Span& part) { tiles(builder, part, choice_.taps, add_taps); });
  }

  Choice choice_;
  Type type_;
  Panels panels_;
  Extents box_;  // the largest
};

}  // namespace

constinit const Variant depthwise = Variant::of<Depthwise>("depthwise");

}  // namespace cj::conv
