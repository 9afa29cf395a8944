// The schedules of the direct variant that are worth a look, and what each should cost.
#include "templates/conv/variants/direct.h"

namespace cj::conv {
namespace {

using Choice = Direct::Choice;

/// Columns and vectors.
std::vector<std::pair<int64_t, int64_t>> register_tiles(const Convolution& conv, const Target& target,
                                                        const Multiplier& multiplier, int64_t all_vectors) {
  const int64_t width = conv.y.extents[dim::width];
  std::vector<std::pair<int64_t, int64_t>> shapes;
  for (int64_t vectors = std::min<int64_t>(all_vectors, 2);
       vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
    if (balanced_size(all_vectors, vectors) == vectors)
      shapes.emplace_back(
          balanced_size(width, std::min<int64_t>(max_tile_rows(multiplier.leaves(target), vectors), 14)), vectors);
  }
  if (all_vectors > 1 && width > light_tile_sums && is_shallow(target, conv.channels() * conv.taps()))
    shapes.emplace_back(light_tile_sums / 2, 2);
  return shapes;
}

std::vector<int64_t> panel_counts(const Target& target, int64_t all, int64_t panel_bytes) {
  const int64_t in_cache = std::max<int64_t>(target.l2_bytes / 3 / panel_bytes, 1);
  const int64_t shared = ceil_divide(all, target.threads);
  std::vector counts{all, shared, balanced_size(shared, in_cache)};
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  return counts;
}

std::vector<int64_t> chunk_sizes(const Convolution& conv, const Target& target, const Multiplier& multiplier,
                                 int64_t channel_bytes, bool is_reused) {
  const int64_t line = line_elements(multiplier.input);
  const auto chunk_of = [&](int64_t bytes) {
    const int64_t channels = std::clamp<int64_t>(bytes / channel_bytes, 1, conv.channels());
    return std::min(balanced_size(conv.channels(), channels, channels < line ? multiplier.depth() : line),
                    conv.channels());
  };
  std::vector sizes{chunk_of(target.l2_bytes / 4)};
  const int64_t small = chunk_of(target.l1_bytes / 2);
  if (is_reused && small >= line && small < sizes[0]) sizes.push_back(small);
  return sizes;
}

void add_choices(const Convolution& conv, const Target& target, const Multiplier& multiplier,
                 std::vector<Choice>& choices) {
  const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
  const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
  const int64_t width = conv.y.extents[dim::width];
  const bool is_native = conv.x.block == 1 && conv.x.is_contiguous(dim::channel) && conv.stored == multiplier.input &&
                         conv.channels() % multiplier.depth() == 0 && (conv.zero == 0 || conv.density() == 1);
  for (const auto& [tile, vectors] : register_tiles(conv, target, multiplier, all_vectors)) {
    const int64_t all_panels = ceil_divide(all_vectors, vectors);
    const int64_t channel_bytes =
        Direct::visited_taps(conv) * vectors * lanes * ir::bytes_of(multiplier.weight);  // in a panel
    for (const int64_t panels : panel_counts(target, all_panels, channel_bytes * conv.channels())) {
      const int64_t blocks = ceil_divide(all_panels, panels) * conv.groups;
      for (const Pixels& box : pixel_boxes(conv, {1, 1, tile}, 4, 1024, target.threads, blocks)) {
        for (const int64_t chunk : chunk_sizes(conv, target, multiplier, channel_bytes, box != Pixels{1, 1, tile})) {
          Choice choice{.tile = tile,
                        .vectors = vectors,
                        .chunk = chunk,
                        .panels = panels,
                        .box = box,
                        .dot = multiplier.needs != Extensions::none};
          choices.push_back(choice);
          choice.staged = 1;
          if (!is_native || (conv.window[dim::width].is_padded() && box.columns < width)) choices.push_back(choice);
        }
      }
    }
  }
}

class Model : Direct {
 public:
  explicit Model(const Direct& leaf) : Direct(leaf) {}

  /// A block counts with all of a group's filters.
  void count_all(const Tally& tally) const {
    panels_.count(tally, conv_);
    const BlockTally block =
        count_blocks(tally, real(conv_.groups * conv_.pixels()) * real(outputs_[dim::channel]) / volume(outputs_));
    count_tiles(block.computing);
    count_rereads(block.fetching);
    if (choice_.staged) {
      source_.count_staging(block.staging.times(blocks_));
      block.staging.times(blocks_).times(Price::staged_write).fetch(2 * x_bytes_, block_bytes_);
    }
    count_reading(block.reading.times(blocks_), choice_.fetch_x ? Price::direct_prefetched_read : Price::direct_read);
    count_finishing(block.finishing.times(real(conv_.filters()) / real(outputs_[dim::channel])));
    Extents written = outputs_;
    if (4 * y_bytes_ * all_panels_ < real(target_.l1_bytes)) written[dim::channel] = filters_;  // as good as one stream
    count_writing(block.writing.times(Price::direct_write).times(real(conv_.filters()) / real(written[dim::channel])),
                  written);
  }

 private:
  /// More than 1 if the lines of x that a tile reads compete for a few sets of L1.
  double conflicts(const Tally& tally, const Extents& tile) const {
    if (choice_.staged) return 1;
    if (!conv_.x.is_contiguous(dim::channel))
      return 1 / std::sqrt(usable_sets(target_, conv_.x.strides[dim::channel] * bytes_));
    const double lines = tally[Price::conflict_share] *
                         usable_lines(target_, conv_.x.strides[dim::width] * conv_.window[dim::width].stride * bytes_);
    return real(std::min(choice_.tile, tile[dim::width])) > lines ? tally[Price::conflict_misses] : 1;
  }

  void count_tiles(const Tally& tally) const {
    const Axis& across = conv_.window[dim::width];
    const bool is_light = choice_.tile * choice_.vectors == light_tile_sums && chunks_ == 1 &&
                          is_shallow(target_, panels_.chunk * conv_.taps());
    const auto count_steps = [&](const Tally& step) {
      step.times(runs_).contraction(inputs_[dim::width], choice_.tile, vectors_, choice_.vectors, is_light);
      if (multiplier_.adds_apart(target_))
        step.add(Price::separate_addition, runs_ * real(inputs_[dim::width] * vectors_));
      if (choice_.staged) return;
      if (conv_.converts() && !ir::is_dot(multiplier_.op))
        step.add(Price::conversion, runs_ * real(inputs_[dim::width]) * all_panels_);
      if (conv_.x.is_contiguous(dim::channel)) return;
      step.add(Price::direct_plane, tiles_ * all_panels_);
      step.times(tiles_ * all_panels_).translate(panels_.chunk, conv_.x.strides[dim::channel] * bytes_);
    };
    const Tally steps = tally.times(real(ceil_divide(conv_.channels(), multiplier_.depth()) * conv_.taps()) *
                                    (needs_padding() ? 1 : conv_.density() / (skips_columns() ? 1 : across.density())));
    count_steps(steps);
    if (!choice_.staged && across.is_padded() && inputs_[dim::width] < across.output)
      count_steps(steps.times(Price::direct_edge).times(std::min(2 * runs_ / tiles_, 1.0)));
    // The passes peel only a few tiles and taps at an edge. The others test each column in each step.
    if (constexpr int64_t peeled = 4; skips_columns() && across.widest_pad() > peeled) {
      const double edges =
          std::min(2 * real(ceil_divide(across.widest_pad(), across.stride) + choice_.tile) / real(across.output), 1.0);
      steps.add(Price::direct_guard, edges / across.density() * runs_ * real(inputs_[dim::width]) * all_panels_);
    }
    const Tally chunk = tally.times(real(chunks_));
    chunk.add(Price::direct_tile, tiles_ * all_panels_);
    if (choice_.vectors == 1) steps.add(Price::lone_broadcast, runs_ * real(inputs_[dim::width]) * all_panels_);
    chunk.add(Price::direct_tap, tiles_ * all_panels_ * real(visited_taps(conv_)));
    chunk.add(chunks_ > 1 ? Price::chunk_sum : Price::tile_sum, runs_ * real(inputs_[dim::width] * vectors_));
  }

  /// Each operand comes from wherever it can stay until its next use.
  void count_rereads(const Tally& tally) const {
    Extents tile{1, panels_.chunk, 1, 1, std::min(choice_.tile, inputs_[dim::width])};
    for (int d = first_axis; d < rank; ++d) tile[d] = conv_.window[d].inputs_read(tile[d]);
    const double tile_bytes = choice_.staged ? volume(tile) * bytes_ : touched_bytes(conv_.x, tile, bytes_);
    const double crowding = conflicts(tally, tile), chunks = real(chunks_);
    const double part_bytes = real(panels_.chunk * visited_taps(conv_) * panels_.width) * bytes_;
    const double own_share = std::min(1.0, blocks_ * real(conv_.groups) / real(grid_.tasks()));
    const double boxes = std::max(1.0, real(conv_.pixels()) * real(conv_.channels()) / volume(inputs_) * own_share);
    // The filter once, for each box, and for each tile.
    tally.times(Price::direct_filter_read).fetch(w_bytes_ / boxes, filter_footprint());
    const double visited_bytes = w_bytes_ * real(visited_taps(conv_)) / real(conv_.taps());
    tally.fetch(std::min(visited_bytes * runs_, w_bytes_), block_bytes_);
    tally.stream(visited_bytes * (tiles_ - 1), part_bytes + 2 * tile_bytes);
    // x for each panel and for each tile, and the sums for each chunk.
    tally.times(Price::direct_reread)
        .fetch(x_bytes_ * (all_panels_ - blocks_), w_bytes_ / all_panels_ + x_bytes_ + y_bytes_);
    tally.times(Price::direct_tile_reread)
        .fetch(tile_bytes * tiles_ * chunks * all_panels_ * crowding, part_bytes + tile_bytes * crowding * crowding);
    tally.fetch(2 * y_bytes_ * all_panels_ * (chunks - 1), part_bytes + x_bytes_ / chunks + y_bytes_);
  }

  const int bytes_ = ir::bytes_of(multiplier_.input);
  // Of a box.
  const double runs_ = real(inputs_[dim::depth] * inputs_[dim::height]);
  const double tiles_ = runs_ * real(ceil_divide(inputs_[dim::width], choice_.tile));
  const double x_bytes_ = source_.bytes();
  const double y_bytes_ =
      volume(outputs_) * (chunks_ > 1 ? conv_.element_bytes() : conv_.result_bytes());  // for one panel
  // Of a group's filters.
  const int64_t vectors_ = ceil_divide(conv_.filters(), type_.lanes);
  const double all_panels_ = real(ceil_divide(conv_.filters(), panels_.width));
  const double blocks_ = real(ceil_divide(conv_.filters(), filters_));
  const double w_bytes_ = real(conv_.channels() * conv_.taps()) * real(vectors_ * type_.lanes) * bytes_;
  const double block_bytes_ = (w_bytes_ + y_bytes_ * all_panels_) / blocks_ + x_bytes_;
};

}  // namespace

// Prefetching costs time too, so it is kept for what is mostly read from afar.
Choice Direct::with_usual_prefetches() const {
  Choice choice = choice_;
  const int weight_bytes = ir::bytes_of(multiplier_.weight);
  const double bytes = real(filters_ * conv_.channels() * conv_.taps()) * weight_bytes;
  const bool is_reused = real(conv_.pixels()) * real(conv_.channels()) > 4 * volume(inputs_);
  choice.fetch_w = target_.has_cold_filter ||
                   (is_reused ? bytes : volume(conv_.w.extents) * weight_bytes) > 0.5 * real(target_.l2_bytes);
  // A tile reads several pixels of a pointwise layer at once, which the hardware does not see as one stream.
  choice.fetch_x = can_fetch_inputs() && conv_.bytes() > 8 * real(target_.l2_bytes);
  return choice;
}

std::vector<Choice> Direct::propose(const Convolution& conv, const Target& target) {
  const std::optional<Multiplier> extended = Multiplier::extended(conv.stored, target.extensions);
  std::vector<Choice> choices;
  // On integers an extension is always faster.
  if (!extended || !conv.is_integer()) add_choices(conv, target, Multiplier::basic(conv.stored), choices);
  if (extended) add_choices(conv, target, *extended, choices);
  for (Choice& choice : choices) choice = Direct(conv, target, choice).with_usual_prefetches();
  return choices;
}

const char* Direct::objection() const {
  if (choice_.dot && multiplier_.needs == Extensions::none)
    return "the instruction set has no dot product for this type";
  if (chunks_ > 1 && panels_.chunk % multiplier_.depth() != 0) return "a chunk has to be whole words";
  // What follows the last channel is multiplied by 0, and may be a NaN.
  if (!conv_.is_integer() && conv_.channels() % multiplier_.depth() != 0) return "the channels have to be whole words";
  if (choice_.tile > max_tile_rows(multiplier_.leaves(target_), choice_.vectors))
    return "the tile does not fit the registers";
  const int64_t terms = panels_.chunk * visited_taps(conv_);
  const bool drifts = std::min(terms, most_terms_in_part(conv_.scalar)) + chunks_ > most_roundings(conv_.scalar);
  if (drifts || !conv_.is_accurate(terms + chunks_)) return "a sum is too long to be accurate";
  if (!choice_.staged && !can_read_in_place()) return "this input has to be staged";
  if (choice_.fetch_x && !can_fetch_inputs()) return "only a row of dense pixels can be prefetched";
  return source_.objection();
}

void Direct::count(const Tally& tally) const { Model(*this).count_all(tally); }

}  // namespace cj::conv
