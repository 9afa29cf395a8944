// w as one matrix product, after a stage that copies the window of each pixel. Vectors then run along the channels and
// the taps together, as they lie in w. That suits large kernels on few channels, whose sums need no transposing then.
#include "templates/blocks/source.h"
#include "templates/conv/solvers/solvers.h"
#include "templates/conv/solvers/unfolded.h"

namespace cj::conv {
namespace {

class Im2col {
 public:
  Im2col(const Convolution& conv, const Target& target) : conv_(conv), target_(target), unfolded_(conv, channels_last) {
    constexpr int64_t most_columns = 32;
    const Extents box{1, conv.channels(), 1, 1, std::min(conv.y.extents[dim::width], most_columns)};
    const bool is_staged = conv.x.block > 1 || std::ranges::any_of(conv.window, &Axis::is_padded);
    source_ = {conv.x, conv.window, vector_for(target, conv.scalar, conv.channels()), dim::channel, box, is_staged};
    const Workload load{.least_cycles = volume(inner().x.extents) / 4};
    grid_ = grid_of(Box(conv.y.extents).with(dim::channel, {0, conv.x.extents[dim::channel]}).extents, box,
                    load.task_counts(target.threads).front());
  }

  const char* objection() const { return source_.objection(); }
  const Convolution& inner() const { return unfolded_.product; }

  void count(const Tally& tally) const {
    const Tally copying = tally.step("unfold").times(grid_.largest_share());
    if (source_.is_staged()) source_.count_staging(copying.times(real(grid_.boxes())));
    const Layout from = spread(source_.is_staged() ? source_.copy_layout() : conv_.x);
    count_copy(copying.times(real(conv_.pixels() * conv_.groups)), conv_.scalar, from, window().extents, window());
    const double bytes = (volume(inner().x.extents) + volume(conv_.x.extents)) * conv_.element_bytes();
    copying.meanwhile().fetch(bytes, bytes);
    if (grid_.tasks() > 1) tally.step("fork").add(Price::fork);
  }

  void write(const Memory& whole, const Plan::Write& write_product) const {
    Builder& builder = whole.builder;
    Memory memory = whole;
    memory.x = builder.scratch("windows", conv_.stored, inner().x.span());
    const Tensor windows{&builder, memory.x, inner().x};
    grid_.drive(builder, "unfold", ir::Phase::run, [&] {
      return [&, read = source_.open(target_, {&builder, whole.x, conv_.x})](const Grid::Spans& at) {
        const Box box(at);
        const Tensor x = read(box);
        tiles(builder, box[dim::width], 1, [&](const Span& column) {
          Point pixel = box.with(dim::width, column).origin, first = pixel;
          for (int d = first_axis; d < rank; ++d) first[d] = conv_.window[d].position(pixel[d], 0);
          pixel[dim::channel] = pixel[dim::channel] * conv_.taps();
          copy_box(target_, conv_.scalar, {&builder, x.at(first), spread(x.layout)}, Box(window().extents),
                   {&builder, windows.at(pixel), window()});
        });
      };
    });
    write_product(memory);
  }

 private:
  /// Of one pixel and one group.
  Layout window() const { return {Box(conv_.w.extents).with(dim::batch, {}).extents, unfolded_.steps}; }
  Layout spread(Layout x) const {
    for (int d = first_axis; d < rank; ++d) x.strides[d] *= conv_.window[d].dilation;
    return x;
  }

  Convolution conv_;
  Target target_;
  Unfolded unfolded_;
  Source source_;
  Grid grid_;
};

}  // namespace

Plans im2col(const Convolution& conv, const Target& target, const Query& query) {
  const bool is_promising = conv.channels() < std::min<int64_t>(conv.taps() / 8, 32) && Unfolded::is_small(conv);
  if (query.declines(target.is_gpu() ? "it needs a CPU" : Unfolded::objection(conv, target)) ||
      (!query.schedule && !is_promising))
    return {};
  const Im2col whole(conv, target);
  return query.declines(whole.objection()) ? Plans() : solve_around("im2col", whole, target, query);
}

}  // namespace cj::conv
