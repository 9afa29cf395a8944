#include "templates/pool/sparse.h"

#include "templates/plan/cost.h"

namespace cj::pool {
namespace {

class Planes {
 public:
  static constexpr std::array knobs{Knob{"piece", 1, int64_t{1} << 32}};
  struct Choice {
    int64_t piece;  // in bytes
  };
  static std::vector<Choice> propose(const SparsePooling&, const Target& target) { return {{target.l2_bytes / 2}}; }

  Planes(const SparsePooling& sparse, const Target& target, const Choice& choice)
      : sparse_(sparse), pool_(sparse.pool), target_(target), alone_(target), choice_(choice) {
    alone_.threads = 1;
  }

  Estimate estimate() const {
    if (pool_.inputs[dim::batch] == 0) return {};
    const auto [images, channels] = size();
    const double pieces =
        real(pool_.inputs[dim::batch]) / real(images) * real(pool_.inputs[dim::channel]) / real(channels);
    const double elements = plane_elements() * real(images) * real(channels);
    return {(best(piece(images, channels)).cycles + expansion_cycles(elements, elements / 2)) * pieces *
            grid().largest_share()};
  }

  void build(const SparseSite& site) const {
    Builder& builder = site.builder;
    const Grid pieces = grid();
    builder.stage("pieces", ir::Phase::run, pieces.tasks(), [&](const Index& task) {
      builder.within_task(
          [&] { pieces.for_each_box(builder, task, [&](const Grid::Spans& at) { write_piece(site, at[0], at[1]); }); });
    });
  }

 private:
  double plane_elements() const {
    const double elements =
        (sparse_.is_x_sparse ? volume(pool_.inputs) : 0) + (sparse_.is_dy_sparse ? volume(pool_.outputs) : 0);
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
    narrow(part.large, sparse_.is_x_sparse && !pool_.is_backward);
    narrow(part.small, sparse_.is_dy_sparse);
    if (part.saved_x) narrow(*part.saved_x, sparse_.is_x_sparse);
    if (part.marks) narrow(*part.marks, false);
    part.inputs = part.large.extents;
    part.outputs = part.small.extents;
    return part;
  }
  Candidate best(const Pooling& part) const { return menu_for(part, alone_).candidates(alone_, 1).front(); }

  void write_piece(const SparseSite& site, const Span& images, const Span& channels) const {
    const Pooling part = piece(images.size, channels.size);
    const auto narrowed = [&](const Tensor& tensor, const Layout& layout, const std::optional<Csr>& csr) {
      const Box box = Box(layout.extents).with(dim::batch, images).with(dim::channel, channels);
      return Tensor{&site.builder, csr ? csr->expanded(target_, pool_.scalar, box) : tensor.at(box.origin), layout};
    };
    const Site& all = site.dense;
    Site own{site.builder, alone_, narrowed(all.large, part.large, pool_.is_backward ? std::nullopt : site.x),
             narrowed(all.small, part.small, site.dy)};
    if (all.saved_x && part.saved_x) own.saved_x = narrowed(*all.saved_x, *part.saved_x, site.x);
    if (all.marks && part.marks) own.marks = narrowed(*all.marks, *part.marks, std::nullopt);
    menu_for(part, alone_).build(own, best(part).schedule);
  }

  const SparsePooling& sparse_;
  const Pooling& pool_;
  const Target& target_;
  Target alone_;
  Choice choice_;
};

constexpr auto planes = cj::Variant<SparsePooling, SparseSite>::of<Planes>("sparse");

}  // namespace

Menu<SparsePooling, SparseSite> menu_for(const SparsePooling& sparse) { return {sparse, {&planes}}; }

}  // namespace cj::pool
