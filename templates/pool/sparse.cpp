// Pooling of operands in compressed sparse rows. A few planes at a time are expanded, and meet the dense kernel.
#include "templates/pool/pooling.h"

namespace cj::pool {
namespace {

class Planes {
 public:
  static constexpr std::array knobs{Knob{"piece", 1, int64_t{1} << 32}};
  struct Choice {
    int64_t piece;  // in bytes
  };
  static std::vector<Choice> propose(const Pooling&, const Target& target) { return {{target.l2_bytes / 2}}; }

  Planes(const Pooling& pool, const Target& target, const Choice& choice)
      : pool_(pool), target_(target), choice_(choice) {}

  void count(const Tally& tally) const {
    for (const Outline& part : parts()) {
      const auto [images, channels] = size();
      tally.times(part.repeats).include(part.cost);
      count_expansion(tally.times(part.repeats).step("source"), plane_elements() * real(images) * real(channels), 0.5);
    }
  }
  std::vector<Outline> parts() const {
    if (pool_.inputs[dim::batch] == 0) return {};
    const auto [images, channels] = size();
    Outline part = best(piece(images, channels));
    part.repeats = real(pool_.inputs[dim::batch]) / real(images) * real(pool_.inputs[dim::channel]) / real(channels) *
                   grid().largest_share();
    return {part};
  }

  void build(const Tensors& tensors) const {
    grid().drive(tensors.builder, "pieces", ir::Phase::run, [&](const Grid::Spans& at) {
      tensors.builder.within_task([&] { write_piece(tensors, at[0], at[1]); });
    });
  }

 private:
  double plane_elements() const {
    const double elements =
        (pool_.is_x_sparse ? volume(pool_.inputs) : 0) + (pool_.is_dy_sparse ? volume(pool_.outputs) : 0);
    return elements / real(pool_.inputs[dim::batch]) / real(pool_.inputs[dim::channel]);
  }

  /// The images and the channels of a piece.
  std::pair<int64_t, int64_t> size() const {
    const int64_t images = pool_.inputs[dim::batch], channels = pool_.inputs[dim::channel];
    const auto planes =
        static_cast<int64_t>(std::min(real(choice_.piece) / ir::bytes_of(pool_.scalar) / plane_elements(),
                                      real(images) * real(channels) / real(target_.threads)));
    if (planes >= channels) return {balanced_size(images, planes / channels), channels};
    constexpr int64_t whole_vectors = 16;
    const int64_t block = std::max({pool_.large.block, pool_.small.block, pool_.saved_x.value_or(Layout()).block,
                                    pool_.marks.value_or(Layout()).block});
    return {1, std::min(channels, balanced_size(channels, planes, planes >= whole_vectors ? whole_vectors : block))};
  }
  Grid grid() const {
    const auto [images, channels] = size();
    return {{{pool_.inputs[dim::batch], images}, {pool_.inputs[dim::channel], channels}}, target_.threads};
  }

  Pooling piece(int64_t images, int64_t channels) const {
    Pooling part = pool_;
    const auto narrow = [&](Layout& layout, bool is_sparse) {
      layout.extents[dim::batch] = images;
      layout.extents[dim::channel] = channels;
      if (is_sparse) layout = dense_layout(layout.extents, channels_first);
    };
    narrow(part.large, pool_.is_x_sparse && !pool_.is_backward);
    narrow(part.small, pool_.is_dy_sparse);
    if (part.saved_x) narrow(*part.saved_x, pool_.is_x_sparse);
    if (part.marks) narrow(*part.marks, false);
    part.inputs = part.large.extents;
    part.outputs = part.small.extents;
    return part;
  }
  Plan<Tensors> best(const Pooling& part) const { return solve(part, target_.with_threads(1), {}).front(); }

  void write_piece(const Tensors& tensors, const Span& images, const Span& channels) const {
    const Pooling part = piece(images.size, channels.size);
    const auto narrowed = [&](const Tensor& tensor, const Layout& layout, const std::optional<Csr>& csr) {
      const Box box = Box(layout.extents).with(dim::batch, images).with(dim::channel, channels);
      return Tensor{&tensors.builder, csr ? csr->expanded(target_, pool_.scalar, box) : tensor.at(box.origin), layout};
    };
    Tensors own{tensors.builder,
                narrowed(tensors.large, part.large, pool_.is_backward ? std::nullopt : tensors.sparse_x),
                narrowed(tensors.small, part.small, tensors.sparse_dy)};
    if (tensors.saved_x && part.saved_x) own.saved_x = narrowed(*tensors.saved_x, *part.saved_x, tensors.sparse_x);
    if (tensors.marks && part.marks) own.marks = narrowed(*tensors.marks, *part.marks, std::nullopt);
    best(part).write(own);
  }

  const Pooling& pool_;
  const Target& target_;
  Choice choice_;
};

constexpr auto planes = cj::Variant<Pooling, Tensors>::of<Planes>("sparse");

}  // namespace

Plans<Tensors> solve_sparse(const Pooling& pool, const Target& target, const Query& query) {
  return choose(pool, std::vector{&planes}, target, query);
}

}  // namespace cj::pool
