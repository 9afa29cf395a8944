// The schedules of the planar variant that are worth a look, and what each should cost.
#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/variants/planar.h"
#include "templates/plan/cost.h"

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
  explicit Model(const Planar& plan) : Planar(plan) {}

  double cycles() const {
    const double boxes = volume(conv_.y.extents) / volume(outputs_);
    return std::max(boxes, 0.5 * (boxes + real(grid_.boxes()))) * grid_.largest_share() * box_cycles() +
           Panels::cycles(conv_, target_, shape_);
  }

 private:
  double box_cycles() const {
    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    const double boxes = real(conv_.pixels()) * real(outputs_[dim::channel]) / volume(outputs_);
    // A panel reads x again: from the nearest cache if it fits the sets that are open to it, else row by row.
    const double lines = real(inputs_[dim::width]) * bytes_ / cache_line_bytes;
    const double sets =
        choice_.staged ? 1 : std::min(1.0, usable_sets(target_, conv_.x.strides[dim::channel] * bytes_) * lines);
    const double panel_bytes = (x_bytes_ / sets + 2 * (box_bytes_ - x_bytes_) / panels_) / real(groups_);
    // A tile that ends within a line fetches all of it.
    const int64_t row_bytes = choice_.vectors * type_.lanes * bytes_;
    const double overreach = real(round_up(row_bytes, cache_line_bytes)) / real(row_bytes);
    const double x_each_panel = stream_cycles(target_, x_bytes_ * (panels_ - 1), panel_bytes) *
                                (choice_.staged ? 1 : 1.1) * (across_ > 1 ? 5.6 * overreach : 1);
    const double tile_bytes = real(conv_.channels() * type_.lanes) * vectors_ * bytes_;
    const double x_each_tap =
        conv_.taps() == 1 ? 0 : fetch_cycles(target_, tile_bytes * real(conv_.taps()) * tiles_, tile_bytes);
    const double waiting = choice_.fetch_x  ? (choice_.staged || overreach > 1 ? 0.85 : 0.16)
                           : choice_.staged ? 1.3
                                            : 1.2;
    const BoxCycles parts{
        .computing = computing(),
        .fetching = fetch_cycles(target_, w_bytes_ / boxes, all_bytes) + fetch_cycles(target_, w_bytes_, box_bytes_) +
                    x_each_panel + x_each_tap,
        .staging = choice_.staged ? Stager::cycles(conv_, target_, dim::width, inputs_) +
                                        fetch_cycles(target_, 2 * x_bytes_, box_bytes_)
                                  : 0,
        .reading = read_box_cycles(conv_, target_, conv_.reach(inputs_), all_bytes, choice_.staged, waiting),
        .finishing = Output::cycles(conv_, target_, type_, dim::width, outputs_),
        .writing = (choice_.fetch_y ? 0.62 : 1.5) * write_box_cycles(conv_, target_, outputs_, all_bytes) *
                   (1 + 0.75 * cache_line_bytes / (vectors_ * type_.lanes * bytes_))};
    return parts.total(Output::is_buffered(conv_, dim::width));
  }

  /// Whether the planes of x that a tile reads in place compete for a few sets of the nearest cache.
  bool is_crowded() const {
    const double sets = usable_sets(target_, conv_.x.strides[dim::channel] * bytes_);
    return real(conv_.channels()) > sets * real(target_.l1_bytes / cache_line_bytes) && conv_.taps() > 1;
  }

  double computing() const {
    const Axis& down = conv_.window[dim::height];
    const double taps = real(down.kernel), lines = real(inputs_[dim::height]) / strips_;
    // A vector that is not aligned is slow whenever it crosses a line.
    const bool is_aligned =
        conv_.window[dim::width].kernel == 1 && (choice_.staged || conv_.x.strides[dim::channel] % type_.lanes == 0);
    const double load = is_aligned ? 1 : 1 + 3.1 * type_.lanes * bytes_ / cache_line_bytes;
    const double rows_read = std::min((lines - 1) * real(down.stride) + taps, lines * taps);
    const auto tile = [&](int64_t count) {
      const double filters = real(count), sums = vectors_ * lines * filters;
      const double loads = rows_read / taps * vectors_ * load + filters;
      const bool is_light = count * choice_.lines * choice_.vectors == light_tile_sums && count > 2 &&
                            is_shallow(target_, conv_.channels() * conv_.taps());
      double step = (is_light ? issue_cycles(light_tile_sums, loads) : step_cycles(sums, loads)) + 0.038 * filters;
      if (!choice_.staged)
        step += page_cycles(conv_.channels(), conv_.x.strides[dim::channel] * bytes_) +
                (is_crowded() ? 0.26 * vectors_ : 0) + (conv_.converts() ? conversion_cycles * vectors_ : 0);
      return count == 0 ? 0 : real(conv_.channels() * conv_.taps()) * step + tile_cycles + 0.2 * sums + filters * lines;
    };
    const int64_t full_panels = filters_ / choice_.filters;
    return tiles_ / panels_ * (real(full_panels) * tile(choice_.filters) + tile(filters_ % choice_.filters));
  }

  const int bytes_ = conv_.element_bytes();
  // Of a box.
  const double across_ = real(ceil_divide(inputs_[dim::width], choice_.vectors* type_.lanes));
  const double strips_ = real(ceil_divide(inputs_[dim::height], choice_.lines));
  const double panels_ = real(ceil_divide(filters_, choice_.filters));
  const double tiles_ = real(groups_ * inputs_[dim::depth]) * panels_ * strips_ * across_;
  const double vectors_ = real(inputs_[dim::width]) / type_.lanes / across_;  // in the mean tile
  const double x_bytes_ = Stager::bytes(conv_, inputs_);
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
  const int64_t line = cache_line_bytes / conv.element_bytes();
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
      const int64_t sharing =
          ceil_divide(all_panels, panels) * ceil_divide(conv.groups, choice.groups) % target.threads == 0
              ? 1
              : target.threads;
      for (const Pixels& box : pixel_boxes(conv, {1, choice.lines, choice.vectors * lanes}, 4, 4096, sharing)) {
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

Estimate Planar::estimate() const {
  if (registers(conv_, choice_) > target_.vector_registers) return decline("the tile does not fit the registers");
  if (!conv_.is_accurate(conv_.channels() * conv_.taps())) return decline("a sum is too long to be accurate");
  if (groups_ > 1 && filters_ < conv_.filters()) return decline("a box of several groups needs all their filters");
  if (!choice_.staged && !can_read_in_place(conv_)) return decline("this input has to be staged");
  if (const char* objection =
          choice_.staged ? Stager::objection(conv_, box_extents(conv_, inputs_[dim::channel], choice_.box)) : nullptr) {
    return decline(objection);
  }
  if (choice_.fetch_x && !can_fetch_inputs()) return decline("only a pointwise box of one tile can be prefetched");
  if (choice_.fetch_y && !can_fetch_outputs()) return decline("only rows of y can be prefetched");
  return {Model(*this).cycles()};
}

}  // namespace cj::conv
