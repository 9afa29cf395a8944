// x of a strided depthwise convolution, with all its phases at once. It is bound by memory, and would
// otherwise pass over y and x once for each phase.
#include "templates/blocks/contraction.h"
#include "templates/blocks/patches.h"
#include "templates/conv/leaf.h"
#include "templates/conv/panels.h"

namespace cj::conv {
namespace {

class Spread final : public Leaf {
 public:
  static constexpr std::array knobs{Knob{"vectors", 1, 4}, Knob{"groups"}, Knob{"rows"}, Knob{"columns"}};
  struct Choice {
    int64_t vectors;                // of channels in a patch, which is one stride high and wide
    int64_t groups, rows, columns;  // in a box
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (!applies(conv)) return {};
    const int64_t patch = conv.window[dim::height].stride * conv.window[dim::width].stride;
    const int64_t groups =
        conv.x.block == 1 && conv.x.is_contiguous(dim::channel) ? conv.groups : cache_line_bytes / sizeof(float);
    std::vector<Choice> choices;
    for (const int64_t rows :
         growing_sizes(conv.window[dim::height].stride, 2, std::min<int64_t>(conv.x.extents[dim::height], 64))) {
      choices.push_back({std::clamp<int64_t>((target.vector_registers - 3) / patch, 1, 4), groups, rows,
                         balanced_size(conv.x.extents[dim::width], 512)});
    }
    return choices;
  }

  Spread(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("spread", conv, target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.groups)),
        panels_{1, conv.groups, type_.lanes, 1},
        box_{1, round_up(choice.groups, type_.lanes), 1, choice.rows, choice.columns} {
    Extents windows{1};
    for (int d = 1; d < rank; ++d) {
      bins_[d].axis = conv.window[d];
      box_[d] = std::min(round_up(box_[d], conv.window[d].stride), conv.x.extents[d]);
      windows[d] = d == dim::channel ? box_[d] : bins_[d].output_reach(box_[d]);
    }
    grid_ = grid_of(conv.x.extents, box_, target.threads);
    source_ = {conv.y, type_, dim::channel, windows, !conv.y.is_contiguous(dim::channel)};
    sink_ = sink_for(type_, dim::channel, box_);
  }

  const char* objection() const {
    if (!applies(conv_)) return "it needs one channel and one filter in each group, and a small strided window";
    return std::max(volume(box_), volume(source_.reach())) > most_box_elements ? "a box is too large" : nullptr;
  }

  void count(const Tally& tally) const {
    const double box_bytes = volume(box_) * conv_.element_bytes() + source_.bytes();
    const double products = conv_.products() / volume(conv_.x.extents) * volume(box_) / type_.lanes;
    const BlockTally block = count_blocks(tally, real(grid_.boxes()));
    block.computing.issue(products, tally[Price::spread_loads] * products);
    if (sink_.is_buffered) block.fetching.fetch(2 * box_bytes, 2 * box_bytes);
    if (source_.is_staged()) source_.count_staging(block.staging);
    source_.count_reading(block.reading.times(Price::spread_read), footprint());
    count_finishing(block.finishing);
    count_writing(block.writing.times(Price::spread_write), box_);
  }

  Packed pack(const Context& context) const override { return {panels_.pack(context)}; }

  Compute open(const Task& task) const override {
    return [=, this](const Span&, const Box& box) {
      Builder& builder = task.context.builder;
      const Tensor y = task.read(mapped(builder, bins_, box, &Bins::output_span));
      for_each_patch(builder, box, dim::channel, conv_.window[dim::height].stride, conv_.window[dim::width].stride,
                     choice_.vectors * type_.lanes, [&](const Box& patch) {
                       if (box.extents[dim::channel] == conv_.groups)
                         prefetch_rows(conv_, target_, task.context.x, patch, patch.extents[dim::height]);
                       task.sink.put(box, compute_patch(task, y, patch), 0);
                     });
      task.sink.flush(box);
    };
  }

 private:
  static bool applies(const Convolution& conv) {
    const auto unrolls = [&](int d) { return Bins{conv.window[d]}.unrolls(true); };
    return conv.groups > 1 && conv.is_depthwise() && unrolls(dim::height) && unrolls(dim::width) &&
           conv.window[dim::height].stride * conv.window[dim::width].stride > 1 && conv.is_accurate(conv.taps()) &&
           conv.taps() <= most_roundings(conv.scalar);
  }

  std::vector<Sum> compute_patch(const Task& task, const Tensor& y, const Box& patch) const {
    Builder& builder = *y.builder;
    std::vector<Sum> sums;
    for (const Lanes& lanes : vectors_of(patch, dim::channel, type_))
      sums.push_back({builder.constant(type_, 0), lanes});
    const auto unrolls = [](int d) { return d != dim::depth; };
    const auto add_window = [&](const Box& window, const std::vector<Walk::Use>& uses) {
      const std::vector<Lanes> vectors = vectors_of(window, dim::channel, type_);
      for (size_t v = 0; v < vectors.size(); ++v) {
        const Value value = y.load(type_, vectors[v]);
        const Address weights = panels_.start(task.context, task.packed[0], 0, vectors[v].first[dim::channel]);
        for (const auto& [target, tap] : uses) {
          builder.accumulate(sums[target * vectors.size() + v].value, value,
                             builder.load(type_, weights + tap * type_.lanes));
        }
      }
    };
    for_each_covering_window(builder, bins_, patch, unrolls, add_window);
    return sums;
  }

  Choice choice_;
  Type type_;
  Panels panels_;
  AllBins bins_;
  Extents box_;  // the largest
};

}  // namespace

constinit const Variant spread = Variant::of<Spread>("spread");

}  // namespace cj::conv
