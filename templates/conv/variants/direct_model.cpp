// The schedules of the direct variant that are worth a look, and what each should cost.
#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/variants/direct.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

using Choice = Direct::Choice;

/// Columns and vectors.
std::vector<std::pair<int64_t, int64_t>> register_tiles(const Convolution& conv, const Target& target,
                                                        int64_t all_vectors) {
  const int64_t width = conv.y.extents[dim::width];
  std::vector<std::pair<int64_t, int64_t>> shapes;
  for (int64_t vectors = std::min<int64_t>(all_vectors, 2);
       vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
    if (balanced_size(all_vectors, vectors) == vectors)
      shapes.emplace_back(balanced_size(width, std::min<int64_t>(max_tile_rows(target, vectors), 14)), vectors);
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

std::vector<int64_t> chunk_sizes(const Convolution& conv, const Target& target, int64_t channel_bytes, bool is_reused) {
  const int64_t line = cache_line_bytes / conv.element_bytes();
  const auto chunk_of = [&](int64_t bytes) {
    const int64_t channels = std::clamp<int64_t>(bytes / channel_bytes, 1, conv.channels());
    return std::min(balanced_size(conv.channels(), channels, channels < line ? 1 : line), conv.channels());
  };
  std::vector sizes{chunk_of(target.l2_bytes / 4)};
  const int64_t small = chunk_of(target.l1_bytes / 2);
  if (is_reused && small >= line && small < sizes[0]) sizes.push_back(small);
  return sizes;
}

class Model : Direct {
 public:
  explicit Model(const Direct& plan) : Direct(plan) {}

  double cycles() const {
    const double boxes = real(conv_.groups * conv_.pixels()) * real(outputs_[dim::channel]) /
                         volume(outputs_);  // for a block of filters
    return boxes * grid_.largest_share() * box_cycles() + Panels::cycles(conv_, target_, shape_);
  }

 private:
  /// More than 1 if the lines of x that a tile reads compete for a few sets of the nearest cache.
  double tile_crowding(const Extents& tile) const {
    const int bytes = conv_.element_bytes();
    if (!conv_.x.is_contiguous(dim::channel))
      return 1 / std::sqrt(usable_sets(target_, conv_.x.strides[dim::channel] * bytes));
    const double sets = usable_sets(target_, conv_.x.strides[dim::width] * conv_.window[dim::width].stride * bytes);
    const double lines = sets * real(target_.l1_bytes / cache_line_bytes);
    return real(std::min(choice_.tile, tile[dim::width])) > 0.75 * lines ? 8 : 1;
  }

  /// For one box of pixels and all of a group's filters.
  double box_cycles() const {
    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    Extents written = outputs_;
    if (4 * y_bytes_ * panels_ < real(target_.l1_bytes))
      written[dim::channel] = filters_;  // soon enough to count as one stream
    const double filters = real(conv_.filters());
    const BoxCycles parts{
        .computing = computing(),
        .fetching = fetching(all_bytes),
        .staging = choice_.staged ? blocks_ * (Stager::cycles(conv_, target_, dim::channel, inputs_) +
                                               fetch_cycles(target_, 2 * x_bytes_, block_bytes_))
                                  : 0,
        .reading = blocks_ * read_box_cycles(conv_, target_, conv_.reach(inputs_), all_bytes, choice_.staged,
                                             choice_.fetch_x ? 0.6 : 2.1),
        .finishing =
            filters / real(outputs_[dim::channel]) * Output::cycles(conv_, target_, type_, dim::channel, outputs_),
        .writing = filters / real(written[dim::channel]) * write_box_cycles(conv_, target_, written, all_bytes)};
    return parts.total(Output::is_buffered(conv_, dim::channel));
  }

  double computing() const {
    const Axis& across = conv_.window[dim::width];
    const double steps =
        real(conv_.channels() * conv_.taps()) * conv_.density() / (skips_columns() ? 1 : across.density());
    double step = contraction_cycles(inputs_[dim::width], choice_.tile, vectors_, choice_.vectors) * runs_;
    if (choice_.tile * choice_.vectors == light_tile_sums && is_shallow(target_, shape_.chunk * conv_.taps()) &&
        chunks_ == 1)
      step *= issue_cycles(light_tile_sums, loads_) / step_cycles(light_tile_sums, loads_);
    if (!choice_.staged && conv_.converts()) step += conversion_cycles * runs_ * real(inputs_[dim::width]) * panels_;
    if (!choice_.staged && !conv_.x.is_contiguous(dim::channel)) {  // each step goes to another line
      step += tiles_ * panels_ * (0.27 + page_cycles(shape_.chunk, conv_.x.strides[dim::channel] * bytes_));
    }
    if (!choice_.staged && across.is_padded() &&
        inputs_[dim::width] < across.output) {  // outer tiles keep their guards
      step *= 1 + 0.24 * std::min(2 * runs_ / tiles_, 1.0);
    }
    const double sums = runs_ * real(inputs_[dim::width] * vectors_);
    const double overhead =
        tiles_ * panels_ * (1.5 * tile_cycles + real(conv_.taps())) + sums * (chunks_ > 1 ? 3.8 : 0.2);
    return steps * step + real(chunks_) * overhead;
  }

  /// Each operand comes from wherever it can stay until its next use.
  double fetching(double all_bytes) const {
    const Extents tile = conv_.reach({1, shape_.chunk, 1, 1, std::min(choice_.tile, inputs_[dim::width])});
    const double tile_bytes = choice_.staged ? volume(tile) * bytes_ : touched_bytes(conv_.x, tile, bytes_);
    const double crowding = choice_.staged ? 1 : tile_crowding(tile);
    const double part_bytes = real(shape_.chunk * conv_.taps() * shape_.width) * bytes_;
    const double own_share = std::min(1.0, blocks_ * real(conv_.groups) / real(grid_.tasks()));
    const double boxes = std::max(1.0, real(conv_.pixels()) * real(conv_.channels()) / volume(inputs_) * own_share);
    const double chunks = real(chunks_);

    const double w_once = 1.4 * fetch_cycles(target_, w_bytes_ / boxes, all_bytes);
    const double w_each_box = fetch_cycles(target_, w_bytes_, block_bytes_);
    const double w_each_tile = stream_cycles(target_, w_bytes_ * (tiles_ - 1), part_bytes + 2 * tile_bytes);
    const double x_each_panel =
        1.2 * fetch_cycles(target_, x_bytes_ * (panels_ - blocks_), w_bytes_ / panels_ + x_bytes_ + y_bytes_);
    const double x_each_tile = fetch_cycles(target_, tile_bytes * tiles_ * chunks * panels_ * crowding,
                                            part_bytes + tile_bytes * crowding * crowding);
    const double sums_each_chunk =
        fetch_cycles(target_, 2 * y_bytes_ * panels_ * (chunks - 1), part_bytes + x_bytes_ / chunks + y_bytes_);
    return w_once + w_each_box + w_each_tile + x_each_panel + x_each_tile + sums_each_chunk;
  }

  const int bytes_ = conv_.element_bytes();
  const double loads_ = real(choice_.tile + choice_.vectors);  // in a step
  // Of a box.
  const double runs_ = real(inputs_[dim::depth] * inputs_[dim::height]);
  const double tiles_ = runs_ * real(ceil_divide(inputs_[dim::width], choice_.tile));
  const double x_bytes_ = Stager::bytes(conv_, inputs_);
  const double y_bytes_ = volume(outputs_) * bytes_;  // for one panel
  // Of a group's filters.
  const int64_t vectors_ = ceil_divide(conv_.filters(), type_.lanes);
  const double panels_ = real(ceil_divide(conv_.filters(), shape_.width));
  const double blocks_ = real(ceil_divide(conv_.filters(), filters_));
  const double w_bytes_ = real(conv_.channels() * conv_.taps()) * real(vectors_ * type_.lanes) * bytes_;
  const double block_bytes_ = (w_bytes_ + y_bytes_ * panels_) / blocks_ + x_bytes_;
};

}  // namespace

// Prefetching costs time too, so it is kept for what is mostly read from afar.
Choice Direct::with_usual_prefetches() const {
  Choice choice = choice_;
  const double bytes = real(filters_ * conv_.channels() * conv_.taps()) * conv_.element_bytes();
  const bool is_reused = real(conv_.pixels()) * real(conv_.channels()) > 4 * volume(inputs_);
  choice.fetch_w = (is_reused ? bytes : volume(conv_.w.extents) * conv_.element_bytes()) > 0.5 * real(target_.l2_bytes);
  // A tile reads several pixels of a pointwise layer at once, which the hardware does not see as one stream.
  choice.fetch_x = can_fetch_inputs() && conv_.bytes() > 8 * real(target_.l2_bytes);
  return choice;
}

std::vector<Choice> Direct::propose(const Convolution& conv, const Target& target) {
  const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
  const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
  const int64_t width = conv.y.extents[dim::width];
  const bool is_native = conv.x.block == 1 && conv.x.is_contiguous(dim::channel) && !conv.converts();
  std::vector<Choice> choices;
  for (const auto& [tile, vectors] : register_tiles(conv, target, all_vectors)) {
    const int64_t all_panels = ceil_divide(all_vectors, vectors);
    const int64_t channel_bytes = conv.taps() * vectors * lanes * conv.element_bytes();  // in a panel
    for (const int64_t panels : panel_counts(target, all_panels, channel_bytes * conv.channels())) {
      const int64_t sharing = ceil_divide(all_panels, panels) * conv.groups % target.threads == 0 ? 1 : target.threads;
      for (const Pixels& box : pixel_boxes(conv, {1, 1, tile}, 4, 1024, sharing)) {
        for (const int64_t chunk : chunk_sizes(conv, target, channel_bytes, box != Pixels{1, 1, tile})) {
          choices.push_back({tile, vectors, chunk, panels, box, 0});
          if (!is_native || (conv.window[dim::width].is_padded() && box.columns < width))
            choices.push_back({tile, vectors, chunk, panels, box, 1});
        }
      }
    }
  }
  for (Choice& choice : choices) choice = Direct(conv, target, choice).with_usual_prefetches();
  return choices;
}

Estimate Direct::estimate() const {
  if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
  const int64_t terms = shape_.chunk * conv_.taps();
  const bool drifts = std::min(terms, most_terms_in_part(conv_.scalar)) + chunks_ > most_roundings(conv_.scalar);
  if (drifts || !conv_.is_accurate(terms + chunks_)) return decline("a sum is too long to be accurate");
  if (!choice_.staged && conv_.x.block > 1) return decline("a blocked input has to be staged");
  if (const char* objection = choice_.staged ? Stager::objection(conv_, inputs_) : nullptr) return decline(objection);
  if (choice_.fetch_x && !can_fetch_inputs()) return decline("only a row of dense pixels can be prefetched");
  return {Model(*this).cycles()};
}

}  // namespace cj::conv
