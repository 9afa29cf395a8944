// The schedules of tiled pooling that are worth a look, and what each should cost.
#include "templates/pool/tiled.h"

namespace cj::pool {
namespace {

using Choice = Tiled::Choice;

int64_t registers(const Pooling& pool, const Choice& choice) {
  if (pool.kind != Kind::norm && !pool.is_backward && pool.folds_at_once() && choice.lines * choice.tile == 1)
    return choice.vectors + 4;
  const bool is_marked = pool.finds_places() && !pool.is_backward;
  const bool is_flat = pool.kind == Kind::max && pool.is_backward;  // it keeps no results for rows
  const int64_t levels = pool.bins[dim::depth].axis.kernel > 1 && !is_flat ? 2 : 1;
  const int64_t results = choice.lines * choice.tile * levels + (is_flat ? 0 : choice.tile);
  return (results * (is_marked ? 2 : 1) + (is_flat ? 0 : 1)) * choice.vectors +
         (pool.kind == Kind::norm && pool.p != 2 ? 7 : 4);
}

/// The sizes of a patch along an axis: the least, and more where targets share what they read.
std::vector<int64_t> patch_sizes(const Pooling& pool, int d) {
  const Bins& bins = pool.bins[d];
  if (!bins.unrolls(pool.is_backward) || pool.is_scaled()) return {1};
  const int64_t unit = pool.is_backward ? bins.axis.stride : 1;
  std::vector<int64_t> sizes{unit};
  for (int64_t size = 2 * unit; bins.overlap() > 1 && size <= 4; size += unit) sizes.push_back(size);
  // Even windows that share nothing share the cost of the loops.
  if (sizes.size() == 1 && !pool.is_backward) sizes.push_back(3);
  // In place, so many rows would be too many streams.
  if (d == dim::height && sizes.size() == 4 && !pool.large.is_contiguous(dim::channel))
    sizes.push_back(balanced_size(bins.axis.output, 8));
  return sizes;
}

bool suits_images(const Pooling& pool, int64_t line) {
  const int64_t images = pool.inputs[dim::batch];
  if (images > 1 && (pool.inputs[dim::channel] < line || pool.large.strides[dim::batch] == 1)) return true;
  // Planes of several images are streams that hardware can follow, but indices lie by channel.
  return images >= 8 && pool.large.strides[dim::width] == 1 && !pool.is_backward && pool.indices == Indices::none &&
         pool.bins[dim::height].overlap() > 1;
}

/// Whether each input comes from memory, and is read once. If a pixel then takes several passes, short ones are faster
/// than long bursts. The effect has been measured only where a vector is a whole line.
bool is_streamed(const Pooling& pool, const Target& target) {
  constexpr double least_bytes = 10 << 20;
  return target.vector_bytes == cache_line_bytes && !pool.is_backward &&
         volume(pool.inputs) * ir::bytes_of(pool.scalar) > least_bytes && pool.bins[dim::height].overlap() == 1 &&
         pool.taps() <= 16;
}

class Model : Tiled {
 public:
  explicit Model(const Tiled& leaf) : Tiled(leaf) {}

  void count_all(const Tally& tally) const {
    const double exact = volume(pool_.is_backward ? pool_.inputs : pool_.outputs) / volume(box_);
    const Tally box =
        tally.times((exact + tally[Price::pool_short_block] * (real(grid_.boxes()) - exact)) * grid_.largest_share());
    box.step("driver").add(Price::pool_block);
    const Tally computing = box.step("patches");
    if (pool_.saved_x) count_transfer(computing, *pool_.saved_x, read_, false);
    count_transfer(computing, pool_.small, windows_, !pool_.is_backward);
    count_transfer(computing, pool_.large, pool_.is_backward ? box_ : read_, pool_.is_backward);
    count_sweep(computing, box_, pool_.is_backward, choice_.lines, choice_.tile);
    if (has_first_sweep()) count_sweep(computing, windows_, false, 1, 1);
  }

 private:
  /// A box of a tensor on its way from memory or to it: beside the arithmetic, or in a step of its own if it is staged.
  void count_transfer(const Tally& computing, const Layout& layout, const Extents& box, bool is_written) const {
    const int bytes = ir::bytes_of(pool_.scalar);
    const Tally core = stages(layout) ? computing.step(is_written ? "sink" : "source") : computing;
    Extents run = box;
    if (!stages(layout)) run[along_] = std::min(box[along_], choice_.vectors * type_.lanes);
    const auto fetch = [&](const Tally& tally) {
      tally.fetch(touched_bytes(layout, box, bytes),
                  (volume(pool_.inputs) + volume(pool_.outputs)) * bytes / real(grid_.tasks()));
    };
    const Tally memory = core.meanwhile()
                             .times(is_written && !stages(layout) ? Price::pool_unstaged_write : Price::pool_transfer)
                             .in_runs(layout, run, bytes);
    // Hardware follows only so many streams, and one in each page. In place, each row that a patch reads is a stream.
    const int64_t plane_bytes = layout.step(along_) * bytes;
    const bool has_short_planes =
        stages(layout) && !pool_.is_backward && 4 * cache_line_bytes < plane_bytes && plane_bytes < page_bytes;
    fetch(has_short_planes ? memory.times(Price::pool_short_planes) : memory);
    if (!stages(layout) && &layout == &pool_.large && !pool_.is_backward)
      fetch(memory.times(Price::pool_row_stream)
                .times(std::max(real(pool_.bins[dim::height].input_reach(choice_.lines)) - core[Price::pool_streams],
                                0.0)));
    if (!stages(layout)) return;
    // Staged, so is each plane of a box that ends within its planes.
    if (!has_short_planes &&
        !std::ranges::equal(std::span(box).subspan(first_axis), std::span(layout.extents).subspan(first_axis)))
      fetch(memory.times(Price::pool_plane_stream).times(real(std::min<int64_t>(box[along_], 64))));
    const Layout buffer = buffer_layout(type_, along_, box);
    count_copy(core.times(Price::pool_staging), pool_.scalar, is_written ? buffer : layout, box,
               is_written ? layout : buffer);
    core.times(target_.vector_bytes < cache_line_bytes ? Price::pool_narrow_buffer : Price::pool_buffer)
        .fetch(volume(box) * bytes, 2 * (volume(pool_.is_backward ? box_ : read_) + volume(windows_)) * bytes);
  }

  void count_sweep(const Tally& tally, const Extents& box, bool toward_outputs, int64_t lines, int64_t tile) const {
    // Along an axis: what a patch reads, and how often it combines that.
    const auto walk = [&](int d, int64_t size) {
      const Axis& axis = pool_.bins[d].axis;
      const double ratio = real(axis.input) / real(axis.output);
      const double each = toward_outputs ? real(axis.kernel) / (pool_.bins[d].is_uneven ? ratio : real(axis.stride))
                                         : real(std::min(axis.kernel, axis.input));
      const double read = real(toward_outputs ? pool_.bins[d].output_reach(size) : pool_.bins[d].input_reach(size));
      return std::pair{std::min(read, each * real(size)), each * real(size)};
    };
    const double planes = walk(dim::depth, 1).second;
    const auto [rows, row_uses] = walk(dim::height, lines);
    const auto [columns, column_uses] = walk(dim::width, tile);
    const double loads = planes * rows * columns;
    const bool is_flat = pool_.kind == Kind::max && toward_outputs;
    const double combining = pool_.kind != Kind::max ? 1
                             : pool_.finds_places()  ? tally[Price::pool_marking]
                             : target_.masks_lanes   ? 2
                                                     : 3;
    const double arithmetic =
        planes * combining * (is_flat ? row_uses * column_uses : rows * column_uses + row_uses * real(tile)) +
        (is_flat ? 5 * loads : 0);
    // A wide patch of one vector has few chains of operations to overlap, and in place it uses half of each line.
    const bool stalls =
        (pool_.kind == Kind::max || !stages(pool_.large)) && choice_.vectors == 1 && tile > (is_flat ? 2 : 1);
    const Tally patch = tally.times(real(box[dim::depth] * ceil_divide(box[dim::height], lines)) *
                                    real(ceil_divide(box[dim::width], tile)));
    const Tally vector = patch.times(real(ceil_divide(box[along_], type_.lanes))),
                pass = patch.times(real(ceil_divide(box[along_], choice_.vectors * type_.lanes)));
    vector.issue(arithmetic * (stalls ? tally[Price::pool_lone_chain] : 1), loads, real(lines * tile));

    const int bytes = ir::bytes_of(pool_.scalar);
    vector.meanwhile()
        .meanwhile()
        .times(Price::pool_reread)
        .fetch(loads * type_.lanes * bytes,
               (rows + real(lines)) * volume(read_) / real(read_[dim::height] * read_[dim::depth]) * bytes);
    const bool is_looped = !unrolls_columns() && !unrolls(dim::width, pool_.is_backward);
    pass.add(Price::pool_patch);
    pass.add(unrolls_columns() ? Price::pool_unrolled_row
             : is_looped       ? Price::pool_looped_row
                               : Price::pool_row,
             planes * rows);
    if (is_looped) pass.add(Price::pool_looped_column, loads);
  }
};

}  // namespace

std::vector<Choice> Tiled::propose(const Pooling& pool, const Target& target) {
  const Extents& all = pool.is_backward ? pool.inputs : pool.outputs;
  const Layout& large = pool.large;
  const int64_t line = cache_line_bytes / ir::bytes_of(pool.scalar);
  std::vector<Choice> choices;
  for (const int along : {dim::channel, dim::batch}) {
    if (along == dim::batch && !suits_images(pool, line)) continue;
    const bool is_native = large.block == 1 && large.is_contiguous(along);
    const int64_t lanes = vector_for(target, pool.working_scalar(target), all[along]).lanes;
    for (const int64_t planes : is_native ? std::vector{all[along], balanced_size(all[along], 32 * line, 16)}
                                          : std::vector<int64_t>{std::max<int64_t>(lanes, 8), 16, 32, 64}) {
      for (const int64_t lines : patch_sizes(pool, dim::height)) {
        for (const int64_t tile : patch_sizes(pool, dim::width)) {
          Choice choice{along == dim::batch ? 1 : 0, lines, tile, pool.is_backward ? 8 : 12,
                        std::min(planes, all[along])};
          while (choice.vectors > 1 && registers(pool, choice) > target.vector_registers) --choice.vectors;
          if (is_native && is_streamed(pool, target) && choice.vectors * lanes < all[along])
            choice.vectors = std::min<int64_t>(choice.vectors, 2);
          choice.vectors = balanced_size(ceil_divide(choice.planes, lanes), choice.vectors);
          const int64_t columns = balanced_size(all[dim::width], 1024);
          for (const int64_t rows :
               growing_sizes(lines, 2, std::min(all[dim::height], std::max(4096 / columns, 4 * lines)))) {
            choice.rows = balanced_size(all[dim::height], rows, lines);
            choice.columns = columns;
            choice.depth =
                choice.rows < all[dim::height] ? 1 : balanced_size(all[dim::depth], 512 / (choice.rows * columns));
            choices.push_back(choice);
          }
        }
      }
    }
  }
  return choices;
}

const char* Tiled::objection() const {
  for (const auto& [d, size] : {std::pair{dim::height, choice_.lines}, {dim::width, choice_.tile}}) {
    if (size > 1 && (!unrolls(d, pool_.is_backward) || pool_.is_scaled())) return "these windows cannot share a patch";
  }
  const bool is_least = choice_.vectors == 1 && choice_.lines == patch_sizes(pool_, dim::height)[0] &&
                        choice_.tile == patch_sizes(pool_, dim::width)[0];
  if (!is_least && registers(pool_, choice_) > target_.vector_registers) return "the patch does not fit the registers";
  if (std::max(volume(read_), std::max(volume(box_), volume(windows_))) > most_box_elements &&
      (has_first_sweep() || stages(pool_.large) || stages(pool_.small)))
    return "a box is too large";
  return nullptr;
}

void Tiled::count(const Tally& tally) const { Model(*this).count_all(tally); }

}  // namespace cj::pool
