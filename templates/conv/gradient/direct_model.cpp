// The schedules of the direct gradient that are worth a look, and what each should cost.
#include <numeric>

#include "templates/conv/gradient/direct.h"

namespace cj::conv::gradient {
namespace {

using Choice = Direct::Choice;

bool fits(const Target& target, const Choice& choice) {
  return choice.swapped ? choice.tile <= max_tile_rows(target, choice.vectors * choice.taps)
                        : choice.tile * choice.taps <= max_tile_rows(target, choice.vectors);
}

/// For one pixel and one kernel row.
void count_step(const Tally& tally, const Choice& choice, int64_t rows, int64_t vectors, int64_t kernel) {
  const int64_t runs = ceil_divide(kernel, choice.taps);
  for (const auto& [count, taps] :
       {std::pair{kernel % runs, kernel / runs + 1}, {runs - kernel % runs, kernel / runs}}) {
    choice.swapped ? tally.times(real(count)).contraction(rows, choice.tile, vectors * taps, choice.vectors * taps)
                   : tally.times(real(count)).contraction(rows * taps, choice.tile * taps, vectors, choice.vectors);
  }
}

/// The best with one tap, and the best with several if that is clearly better.
std::vector<Choice> register_tiles(const Convolution& conv, const Target& target, int64_t swapped) {
  const int64_t rows = swapped ? conv.filters() : conv.channels(), across = swapped ? conv.channels() : conv.filters();
  const int64_t all_vectors = ceil_divide(across, vector_for(target, conv.scalar, across).lanes);
  const int64_t kernel = conv.window[dim::width].kernel;
  std::vector<Choice> best;
  constexpr double margin = 1.02;
  double least = INFINITY;
  Cost cost{.keeps_counts = false};
  for (int64_t taps = 1; taps <= std::min<int64_t>(kernel, 8); ++taps) {
    if (balanced_size(kernel, taps) != taps) continue;
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
      const int64_t most = swapped ? max_tile_rows(target, vectors * taps) : max_tile_rows(target, vectors) / taps;
      if (most < 1) continue;
      const Choice choice{swapped, balanced_size(rows, std::min<int64_t>(most, 14)), vectors, taps};
      count_step(Tally(cost, Target()), choice, rows, all_vectors, kernel);
      const double cycles = cost.cycles() * (taps > 1 ? margin : 1);
      if (cycles >= least) continue;
      least = cycles;
      best.resize(taps > 1 ? 1 : 0);
      best.push_back(choice);
    }
  }
  return best;
}

class Model : Direct {
 public:
  explicit Model(const Direct& leaf) : Direct(leaf) {}

  void count_all(const Tally& tally) const {
    const auto [visit, finishing] = count_blocks(tally, sums_bytes_);
    const Tally waiting = visit.step("source"), computing = visit.step("tiles");
    waiting.times(Price::gradient_overflow).overflow(all_bytes_);
    for (const Source* source : {&x_, &y_}) {
      if (choice_.dot) {
        const Tally pairing = visit.step("source");
        pairs_of(*source).count(pairing);
        pairing.times(Price::gradient_staged_write).fetch(read_bytes(*source), all_bytes_);
        if (!source->is_staged())
          source->count_reading(pairing.meanwhile().times(Price::gradient_staged_read), footprint());
        if (!source->is_staged()) continue;
      }
      if (!source->is_staged()) {
        const bool is_unforeseen = (source == &x_) != (choice_.swapped != 0) && outruns_prefetcher(source->layout());
        source->count_reading(computing.meanwhile().times(Price::gradient_read), footprint());
        source->count_reading(
            waiting.times(is_unforeseen ? Price::gradient_unforeseen_read : Price::gradient_waiting_read), footprint());
        continue;
      }
      const Tally staging = visit.step("source");
      source->count_staging(staging.times(Price::gradient_staging));
      staging.times(Price::gradient_staged_write).fetch(source->bytes(), all_bytes_);
      source->count_reading(staging.meanwhile().times(Price::gradient_staged_read), footprint());
    }
    count_tiles(computing);
    count_rereads(computing.meanwhile());
    const Layout sums = sums_layout();
    const Extents block{outputs_[dim::channel], inputs_[dim::channel], sums.extents[2], sums.extents[3],
                        sums.extents[4]};
    count_copy(finishing, conv_.scalar, sums, block, conv_.w);
    finishing.meanwhile().fetch(conv_.w, block, bytes_, conv_.bytes());
  }

 private:
  /// Of what the tiles read.
  double read_bytes(const Source& source) const { return choice_.dot ? pairs_of(source).bytes() : source.bytes(); }

  void count_tiles(const Tally& tally) const {
    const Axis& across = conv_.window[dim::width];
    const Tally steps = tally.times(pixels_ * conv_.density() * real(conv_.taps() / across.kernel));
    count_step(skips_columns() ? steps.times(Price::gradient_skipping) : steps.times(1 / across.density()), choice_,
               rows_, vectors_, across.kernel);
    const Tally tile = tally.times(tiles_ * panels_);
    tile.add(Price::gradient_tile);
    if (choice_.vectors == 1) tile.add(Price::lone_broadcast, pixels_ * real(choice_.tile * choice_.taps));
    tile.add(Price::gradient_row, rows_of_box_);
    tally.add(Price::gradient_sum, real(rows_ * vectors_ * conv_.taps()));
    // Each tile widens again what it reads in place.
    const int64_t of_x = choice_.taps * (choice_.swapped ? choice_.vectors : choice_.tile),
                  of_y = choice_.swapped ? choice_.tile : choice_.vectors;
    if (conv_.converts() && !choice_.dot)
      tile.add(Price::conversion, pixels_ * real((choice_.x_staged ? 0 : of_x) + (choice_.y_staged ? 0 : of_y)));
  }

  /// Whether a tile, which takes a few elements from each pixel, walks more far pages than hardware prefetches in.
  bool outruns_prefetcher(const Layout& layout) const {
    constexpr double most_pages = 64;
    const double step = std::min<double>(real(layout.strides[dim::width] * bytes_), page_bytes);
    return target_.has_distant_l3 && is_far(conv_, target_) && 4 * step >= page_bytes &&
           pixels_ * step > most_pages * page_bytes;
  }

  /// The share of L1's sets that an operand can use, from pixel to pixel.
  double sets(bool is_x) const {
    if (choice_.dot || (is_x ? choice_.x_staged : choice_.y_staged) != 0) return 1;
    const Layout& layout = is_x ? conv_.x : conv_.y;
    if (!layout.is_contiguous(dim::channel)) {  // a tile reads a few planes, each in order
      const double lines = usable_lines(target_, layout.strides[dim::channel] * bytes_);
      return std::min(1.0, lines / real(4 * choice_.tile));
    }
    return usable_sets(target_, layout.strides[dim::width] * (is_x ? conv_.window[dim::width].stride : 1) * bytes_);
  }

  /// Each tile reads a panel again, each panel the other operand, and each box the sums.
  void count_rereads(const Tally& tally) const {
    const double lines = real(choice_.vectors * type_.lanes) * bytes_ / cache_line_bytes;
    const double panel_sets = std::min(1.0, sets(choice_.swapped != 0) * lines), row_sets = sets(choice_.swapped == 0);
    const double panel_bytes = pixels_ * lines * cache_line_bytes, tile_bytes = pixels_ * cache_line_bytes;
    const double near_bytes = panel_bytes / panel_sets + tile_bytes / row_sets;
    // Hardware does not prefetch for a panel that takes only a line or two from each of its pixels.
    const double narrowness =
        panels_ > 1 ? std::max(std::min(tally[Price::narrow_lines] / lines, tally[Price::narrow_limit]), 1.0) : 1;
    tally.times(Price::gradient_panel_reread)
        .times(narrowness * narrowness / std::sqrt(panel_sets))
        .stream(panel_bytes * tiles_ * panels_, std::min(near_bytes, real(target_.l2_bytes) / 2));
    const double row_bytes =
        row_sets < tally[Price::few_sets] ? tile_bytes * tiles_ : pixels_ * real(rows_ * conv_.taps()) * bytes_;
    tally.times(Price::gradient_row_reread)
        .times((choice_.swapped ? 1 : x_gaps_ * x_gaps_) / std::sqrt(row_sets))
        .fetch(row_bytes * panels_, all_bytes_ - sums_bytes_ + sums_bytes_ / panels_);
    tally.fetch(2 * sums_bytes_, all_bytes_);
  }

  const int bytes_ = conv_.element_bytes();
  // Of a visit.
  const double rows_of_box_ = real(inputs_[dim::depth] * inputs_[dim::height]);
  const double pixels_ = rows_of_box_ * real(ceil_divide(inputs_[dim::width], multiplier_.depth()));  // or pairs
  const int64_t rows_ = (choice_.swapped ? outputs_ : inputs_)[dim::channel];
  const int64_t vectors_ = ceil_divide((choice_.swapped ? inputs_ : outputs_)[dim::channel], type_.lanes);
  const double panels_ = real(ceil_divide(vectors_, choice_.vectors));
  const double tiles_ = real(ceil_divide(rows_, choice_.tile) * conv_.taps()) / real(choice_.taps);  // for a panel
  const double sums_bytes_ = real(rows_ * vectors_ * type_.lanes) * real(conv_.taps()) * bytes_;
  // In place, a strided x takes up the lines of its gaps too.
  const double x_gaps_ = choice_.x_staged || choice_.dot || conv_.x.is_contiguous(dim::channel)
                             ? 1
                             : real(std::clamp<int64_t>(conv_.x.step(dim::width), 1, 4));
  const double all_bytes_ = sums_bytes_ + x_gaps_ * read_bytes(x_) + read_bytes(y_);
};

bool has_vectors(const Layout& layout) { return layout.block == 1 && layout.is_contiguous(dim::channel); }

/// Whether pairs can be made of the tensor in place.
bool has_words(const Layout& layout, const Window& window, int64_t channels, int64_t in_block) {
  return has_vectors(layout) && channels % 2 == 0 && in_block % 2 == 0 &&
         std::ranges::none_of(window, &Axis::is_padded);
}

}  // namespace

std::vector<Choice> Direct::propose(const Convolution& conv, const Target& target) {
  std::vector<Choice> choices;
  const int64_t line = line_elements(conv.scalar);
  for (const int64_t swapped : {0, 1}) {
    for (Choice choice : register_tiles(conv, target, swapped)) {
      // Square blocks read x and y least often.
      const double room = 0.5 * real(target.l2_bytes) / real(conv.element_bytes() * conv.taps());
      const int64_t panel = std::lcm<int64_t>(choice.vectors * target.vector_bytes / conv.element_bytes(), line);
      const auto sized = [&](int64_t all, double wanted, int64_t unit) {
        return std::min(balanced_size(all, static_cast<int64_t>(wanted), unit), all);
      };
      int64_t &across = swapped ? choice.channels : choice.filters, &down = swapped ? choice.filters : choice.channels;
      const int64_t all_across = swapped ? conv.channels() : conv.filters(),
                    all_down = swapped ? conv.filters() : conv.channels();
      across = sized(all_across, std::max(std::sqrt(room), room / real(all_down)), panel);
      down = sized(all_down, room / real(across), line);
      const int64_t blocks = conv.groups * ceil_divide(all_across, across) * ceil_divide(all_down, down);
      for (const int64_t parts : part_counts(target, blocks)) {
        choice.parts = parts;
        for (const Pixels& box : pixel_boxes(conv, {1, 1, 56}, 3, 1600, parts)) {
          choice.box = box;
          for (const int64_t staged : {0, 1, 2, 3}) {
            choice.x_staged = staged / 2;
            choice.y_staged = staged % 2;
            choices.push_back(choice);
          }
          if (!Multiplier::extended(conv.stored, target.extensions)) continue;
          choices.push_back(choice);
          choices.back().x_staged = !has_words(conv.x, conv.window, conv.channels(), choice.channels);
          choices.back().y_staged = !has_words(conv.y, {}, conv.filters(), choice.filters);
          choices.back().dot = 1;
        }
      }
    }
  }
  return choices;
}

const char* Direct::objection() const {
  if (!fits(target_, choice_)) return "the tile does not fit the registers";
  if (choice_.dot) {
    if (!ir::is_dot(multiplier_.op)) return "the instruction set has no dot product for this type";
    if (!choice_.x_staged && !has_words(conv_.x, conv_.window, conv_.channels(), inputs_[dim::channel]))
      return "x has to be staged";
    if (!choice_.y_staged && !has_words(conv_.y, {}, conv_.filters(), outputs_[dim::channel]))
      return "y has to be staged";
    if (pairs_of(x_).bytes() > most_box_elements) return "a box is too large";
  }
  const auto is_readable = [&](const Layout& layout, bool as_vectors) {
    return as_vectors ? has_vectors(layout) : layout.block == 1;
  };
  if (!choice_.x_staged &&
      (!is_readable(conv_.x, choice_.swapped != 0) || (choice_.taps > 1 && conv_.window[dim::width].is_padded())))
    return "x has to be staged";
  if (!choice_.y_staged && !is_readable(conv_.y, choice_.swapped == 0)) return "y has to be staged";
  if (volume(outputs_) > most_box_elements) return "a box is too large";
  const double sums =
      real(outputs_[dim::channel] + type_.lanes) * real(inputs_[dim::channel] + type_.lanes) * real(conv_.taps());
  return objection_to_sums(inputs_[2] * inputs_[3] * inputs_[4], 1, sums);
}

void Direct::count(const Tally& tally) const { Model(*this).count_all(tally); }

}  // namespace cj::conv::gradient
