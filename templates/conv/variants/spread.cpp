// x of a strided depthwise convolution, with all its phases at once. It is bound by memory, and would
// otherwise pass over y and x once for each phase.
#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/blocks/patches.h"
#include "templates/blocks/port.h"
#include "templates/conv/backward_data.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/panels.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

class Spread {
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
      : conv_(conv),
        target_(target),
        choice_(choice),
        reversed_(transposed(conv)),
        type_(vector_for(target, conv.scalar, conv.groups)) {
    reversed_.is_flipped = false;
    box_ = {1, round_up(choice.groups, type_.lanes), 1, choice.rows, choice.columns};
    for (int d = 1; d < rank; ++d) {
      bins_[d].axis = conv.window[d];
      box_[d] = std::min(round_up(box_[d], conv.window[d].stride), conv.x.extents[d]);
      windows_[d] = d == dim::channel ? box_[d] : bins_[d].output_reach(box_[d]);
    }
  }

  Estimate estimate() const {
    if (!applies(conv_))
      return decline("it needs one channel and one filter in each group, and a small strided window");
    if (volume(box_) > most_box_elements || volume(windows_) > most_box_elements) return decline("a box is too large");
    const double bytes = conv_.bytes() / real(target_.threads),
                 box_bytes = (volume(box_) + volume(windows_)) * conv_.element_bytes();
    const double products = conv_.products() / volume(conv_.x.extents) * volume(box_) / type_.lanes;
    const Layout buffer = Port::buffer_layout(dim::channel, type_, windows_);
    const bool is_buffered = Output::is_buffered(reversed_, dim::channel);
    const BoxCycles parts{.computing = issue_cycles(products, 1.5 * products),
                          .fetching = is_buffered ? fetch_cycles(target_, 2 * box_bytes, 2 * box_bytes) : 0,
                          .staging = is_staged() ? copy_cycles(target_, conv_.scalar, conv_.y, windows_, buffer) : 0,
                          .reading = 0.44 * fetch_box_cycles(conv_, target_, conv_.y, windows_, bytes),
                          .finishing = Output::cycles(reversed_, target_, type_, dim::channel, box_),
                          .writing = 0.5 * write_box_cycles(reversed_, target_, box_, bytes)};
    return {real(grid().boxes()) * grid().largest_share() * parts.total(is_buffered)};
  }

  void build(const Site& given) const {
    Builder& builder = given.builder;
    Site site = given.for_same_memory(reversed_);
    std::swap(site.x.base, site.y.base);
    const Panels panels(site, {1, conv_.groups, type_.lanes, 1});
    builder.stage("spread", ir::Phase::run, grid().tasks(), [&](const Index& task) {
      const Port port(site.target, site.x, conv_.scalar, Port::buffer_layout(dim::channel, type_, windows_),
                      is_staged());
      const Output output(site, type_, dim::channel, box_);
      grid().for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Box box(at[0], at[1], at[2], at[3], at[4]);
        const Tensor y = port.read(mapped(builder, bins_, box, &Bins::output_span));
        for_each_patch(builder, box, dim::channel, conv_.window[dim::height].stride, conv_.window[dim::width].stride,
                       choice_.vectors * type_.lanes, [&](const Box& patch) {
                         if (box.extents[dim::channel] == conv_.groups)
                           prefetch_rows(conv_, target_, site.y, patch, patch.extents[dim::height]);
                         output.put(box, compute_patch(y, panels, patch));
                       });
        output.flush(box);
      });
    });
  }

 private:
  static bool applies(const Convolution& conv) {
    const auto unrolls = [&](int d) { return Bins{conv.window[d]}.unrolls(true); };
    return conv.groups > 1 && conv.channels() == 1 && conv.filters() == 1 && unrolls(dim::height) &&
           unrolls(dim::width) && conv.window[dim::height].stride * conv.window[dim::width].stride > 1 &&
           conv.is_accurate(conv.taps()) && conv.taps() <= most_roundings(conv.scalar);
  }

  bool is_staged() const { return !conv_.y.is_contiguous(dim::channel); }
  Grid grid() const { return grid_of(conv_.x.extents, box_, target_.threads); }

  std::vector<Sum> compute_patch(const Tensor& y, const Panels& panels, const Box& patch) const {
    Builder& builder = *y.builder;
    std::vector<Sum> sums;
    for (const Lanes& lanes : vectors_of(patch, dim::channel, type_))
      sums.push_back({builder.constant(type_, 0), lanes});
    const auto unrolls = [](int d) { return d != dim::depth; };
    for_each_covering_window(builder, bins_, patch, unrolls,
                             [&](const Box& window, const std::vector<Walk::Use>& uses) {
                               const std::vector<Lanes> vectors = vectors_of(window, dim::channel, type_);
                               for (size_t v = 0; v < vectors.size(); ++v) {
                                 const Value value = y.load(type_, vectors[v]);
                                 const Address weights = panels.start(0, vectors[v].first[dim::channel], 0);
                                 for (const auto& [target, tap] : uses) {
                                   builder.accumulate(sums[target * vectors.size() + v].value, value,
                                                      builder.load(type_, weights + tap * type_.lanes));
                                 }
                               }
                             });
    return sums;
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Convolution reversed_;
  Type type_;
  AllBins bins_;
  Extents box_{}, windows_{1};  // the largest, of x and of y
};

}  // namespace

constinit const Variant spread = Variant::of<Spread>("spread");

}  // namespace cj::conv
