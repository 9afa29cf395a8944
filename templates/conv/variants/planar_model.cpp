// The schedules of the planar variant that are worth a look, and what each should cost.
#include "templates/conv/variants/planar.h"

namespace cj::conv {
namespace {

using Choice = Planar::Choice;

int64_t registers(const Convolution& conv, const Choice& choice) {
  const int64_t held = choice.lines > 1 ? choice.filters * conv.window[dim::height].kernel : choice.vectors;
  return choice.filters * choice.lines * choice.vectors + held + 1;
}

std::vector<Choice> register_tiles(const Convolution& conv, const Target& target, int64_t all_vectors) {
  std::vector<Choice> shapes;
  const int64_t most_vectors = conv.filters() > 2 ? target.vector_registers / 8 + 1 : 8;
  for (int64_t vectors = 1; vectors <= std::min(all_vectors, most_vectors); ++vectors) {
    if (balanced_size(all_vectors, vectors) != vectors) continue;
    const bool is_wide = vectors > 1 || all_vectors == 1;
    const int64_t rows = std::min<int64_t>(max_tile_rows(target, vectors), 14);
    // Fewer rows may leave no thin panel over.
    for (int64_t height = rows; is_wide && height > 0 && 3 * height >= 2 * rows; --height) {
      if (height < rows && conv.filters() % height != 0) continue;
      shapes.push_back({.filters = balanced_size(conv.filters(), height), .lines = 1, .vectors = vectors});
      if (conv.filters() % shapes.back().filters == 0) break;
    }
    // With few filters, only sharing rows among lines keeps the loads few enough.
    const int64_t kernel = conv.window[dim::height].kernel;
    const int64_t filters = balanced_size(conv.filters(), 2);
    const int64_t lines = std::min<int64_t>((target.vector_registers - 1 - filters * kernel) / (filters * vectors), 14);
    if (kernel > 1 && lines > 1 && (is_wide ? conv.filters() <= 4 : conv.filters() * conv.channels() == 1)) {
      shapes.push_back(
          {.filters = filters, .lines = balanced_size(conv.y.extents[dim::height], lines), .vectors = vectors});
    }
  }
  if (all_vectors > 1 && conv.filters() >= light_tile_sums / 2 && is_shallow(target, conv.channels() * conv.taps()))
    shapes.push_back({.filters = light_tile_sums / 2, .lines = 1, .vectors = 2});
  return shapes;
}

class Model : Planar {
 public:
  explicit Model(const Planar& leaf) : Planar(leaf) {}

  void count_all(const Tally& tally) const {
    panels_.count(tally, conv_);
    const double boxes = volume(conv_.y.extents) / volume(outputs_);
    const BlockTally block =
        count_blocks(tally, boxes + tally[Price::planar_short_block] * std::max(real(grid_.boxes()) - boxes, 0.0));
    count_tiles(block.computing);
    count_rereads(block.fetching);
    if (choice_.staged) {
      source_.count_staging(block.staging);
      block.staging.times(Price::staged_write).fetch(2 * x_bytes_, box_bytes_);
    }
    count_reading(block.reading, choice_.fetch_x  ? (choice_.staged || overreach_ > 1 ? Price::planar_ragged_read
                                                                                      : Price::planar_prefetched_read)
                                 : choice_.staged ? Price::planar_staged_read
                                                  : Price::planar_read);
    count_finishing(block.finishing);
    const Tally writing = block.writing.times(choice_.fetch_y ? Price::planar_prefetched_write : Price::planar_write);
    count_writing(writing, outputs_);
    count_writing(writing.times(Price::planar_short_write).times(cache_line_bytes / (vectors_ * type_.lanes * bytes_)),
                  outputs_);
  }

 private:
  void count_rereads(const Tally& tally) const {
    tally.fetch(w_bytes_ * volume(outputs_) / (real(conv_.pixels()) * real(outputs_[dim::channel])),
                filter_footprint());
    tally.fetch(w_bytes_, box_bytes_);
    // A panel reads x again: from L1 if it fits the sets that are open to it, else row by row.
    const double lines = real(inputs_[dim::width]) * bytes_ / cache_line_bytes;
    const double sets =
        choice_.staged ? 1 : std::min(1.0, usable_sets(target_, conv_.x.strides[dim::channel] * bytes_) * lines);
    const Tally each_panel = choice_.staged ? tally : tally.times(Price::planar_reread);
    (across_ > 1 ? each_panel.times(Price::planar_broken_reread).times(overreach_) : each_panel)
        .stream(x_bytes_ * (box_panels_ - 1),
                (x_bytes_ / sets + 2 * (box_bytes_ - x_bytes_) / box_panels_) / real(groups_));
    const double tile_bytes = real(conv_.channels() * type_.lanes) * vectors_ * bytes_;
    if (conv_.taps() > 1) tally.fetch(tile_bytes * real(conv_.taps()) * tiles_, tile_bytes);
  }

  void count_tiles(const Tally& tally) const {
    const Axis& down = conv_.window[dim::height];
    const double taps = real(down.kernel), lines = real(inputs_[dim::height]) / strips_;
    // A vector that is not aligned is slow whenever it crosses a line.
    const bool is_aligned =
        conv_.window[dim::width].kernel == 1 && (choice_.staged || conv_.x.strides[dim::channel] % type_.lanes == 0);
    const double load = is_aligned ? 1 : 1 + tally[Price::split_load] * type_.lanes * bytes_ / cache_line_bytes;
    const double rows_read = std::min((lines - 1) * real(down.stride) + real(down.reach(1)), lines * taps);
    const int64_t plane_bytes = choice_.staged ? static_cast<int64_t>(x_bytes_) / inputs_[dim::channel]
                                               : conv_.x.strides[dim::channel] * bytes_;
    const auto count_panel = [&](int64_t count, const Tally& tile) {
      const double filters = real(count), sums = vectors_ * lines * filters;
      const bool is_light = count * choice_.lines * choice_.vectors == light_tile_sums && count > 2 &&
                            is_shallow(target_, conv_.channels() * conv_.taps());
      const Tally step = tile.times(real(conv_.channels() * conv_.taps()));
      const double loads = rows_read / taps * vectors_ * load + filters;
      is_light ? step.issue(light_tile_sums, loads) : step.products(sums, loads);
      step.add(Price::planar_filter, filters);
      (choice_.staged ? step.times(Price::planar_translation) : step).translate(conv_.channels(), plane_bytes);
      if (!choice_.staged && conv_.taps() > 1 && real(conv_.channels()) > usable_lines(target_, plane_bytes))
        step.add(Price::planar_conflict, vectors_);
      if (!choice_.staged && conv_.converts()) step.add(Price::conversion, vectors_);
      tile.add(Price::tile);
      tile.add(Price::tile_sum, sums);
      tile.add(Price::planar_row, filters * lines);
    };
    count_panel(choice_.filters, tally.times(tiles_ / box_panels_ * real(filters_ / choice_.filters)));
    if (filters_ % choice_.filters > 0) count_panel(filters_ % choice_.filters, tally.times(tiles_ / box_panels_));
  }

  const int bytes_ = conv_.element_bytes();
  // Of a box.
  const double across_ = real(ceil_divide(inputs_[dim::width], choice_.vectors* type_.lanes));
  const double strips_ = real(ceil_divide(inputs_[dim::height], choice_.lines));
  const double box_panels_ = real(ceil_divide(filters_, choice_.filters));
  const double tiles_ = real(groups_ * inputs_[dim::depth]) * box_panels_ * strips_ * across_;
  const double vectors_ = real(inputs_[dim::width]) / type_.lanes / across_;  // in the mean tile
  // A tile that ends within a line fetches all of it.
  const int64_t row_bytes_ = choice_.vectors * type_.lanes * bytes_;
  const double overreach_ = real(round_up(row_bytes_, cache_line_bytes)) / real(row_bytes_);
  const double x_bytes_ = source_.bytes();
  const double w_bytes_ = real(groups_ * filters_ * conv_.channels() * conv_.taps()) * bytes_;
  const double box_bytes_ = w_bytes_ + x_bytes_ + volume(outputs_) * bytes_;
};

}  // namespace

Choice Planar::with_usual_prefetches() const {
  constexpr int64_t most_panels = 16;
  Choice choice = choice_;
  // With few filters, x is soon used up, and in more streams than the hardware follows.
  choice.fetch_x =
      can_fetch_inputs() && conv_.bytes() > real(target_.l2_bytes) && filters_ <= most_panels * choice_.filters;
  // Likewise y, if it is far away and written in many planes at once.
  const double near_bytes = real(std::min(8 * target_.l2_bytes, target_.l3_share_bytes));
  choice.fetch_y =
      can_fetch_outputs() && conv_.filters() > 8 && volume(conv_.y.extents) * conv_.element_bytes() > near_bytes;
  return choice;
}

std::vector<Choice> Planar::propose(const Convolution& conv, const Target& target) {
  const int64_t lanes = vector_for(target, conv.scalar, conv.y.extents[dim::width]).lanes;
  // Where groups lie side by side in memory, a box takes enough of them to use whole lines.
  const bool is_interleaved = conv.x.step(dim::channel) == 1 || conv.y.step(dim::channel) == 1;
  const int64_t line = line_elements(conv.scalar);
  const int64_t groups =
      std::min(conv.groups, is_interleaved ? ceil_divide(line, std::min(conv.channels(), conv.filters())) : 1);
  // Planes of x that many panels read again collide with those of y, in ways that depend on their addresses.
  constexpr int64_t most_panels_in_place = 6;
  std::vector<Choice> choices;
  for (Choice choice : register_tiles(conv, target, ceil_divide(conv.y.extents[dim::width], lanes))) {
    const int64_t all_panels = ceil_divide(conv.filters(), choice.filters);
    const int64_t panel_bytes = choice.filters * conv.channels() * conv.taps() * conv.element_bytes();
    const int64_t in_cache = balanced_size(all_panels, target.l2_bytes / 3 / panel_bytes);
    for (const int64_t panels : {all_panels, std::min(in_cache, ceil_divide(all_panels, target.threads))}) {
      choice.groups = panels == all_panels ? groups : 1;
      choice.panels = panels;
      const int64_t blocks = ceil_divide(all_panels, panels) * ceil_divide(conv.groups, choice.groups);
      for (const Pixels& box :
           pixel_boxes(conv, {1, choice.lines, choice.vectors * lanes}, 4, 4096, target.threads, blocks)) {
        choice.box = box;
        for (choice.staged = can_read_in_place(conv) && panels <= most_panels_in_place ? 0 : 1; choice.staged < 2;
             ++choice.staged)
          choices.push_back(Planar(conv, target, choice).with_usual_prefetches());
      }
      if (target.threads == 1 && in_cache == all_panels) break;
    }
  }
  return choices;
}

const char* Planar::objection() const {
  if (registers(conv_, choice_) > target_.vector_registers) return "the tile does not fit the registers";
  if (!conv_.is_accurate(conv_.channels() * conv_.taps())) return "a sum is too long to be accurate";
  if (groups_ > 1 && filters_ < conv_.filters()) return "a box of several groups needs all their filters";
  if (!choice_.staged && !can_read_in_place(conv_)) return "this input has to be staged";
  if (choice_.fetch_x && !can_fetch_inputs()) return "only a pointwise box of one tile can be prefetched";
  if (choice_.fetch_y && !can_fetch_outputs()) return "only rows of y can be prefetched";
  return source_.objection();
}

void Planar::count(const Tally& tally) const { Model(*this).count_all(tally); }

}  // namespace cj::conv
