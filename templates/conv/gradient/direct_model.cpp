// The schedules of the direct gradient that are worth a look, and what each should cost.
#include <numeric>

#include "templates/blocks/contraction.h"
#include "templates/conv/gradient/direct.h"
#include "templates/conv/stager.h"

namespace cj::conv::gradient {
namespace {

using Choice = Direct::Choice;

bool fits(const Target& target, const Choice& choice) {
  return choice.swapped ? choice.tile <= max_tile_rows(target, choice.vectors * choice.taps)
                        : choice.tile * choice.taps <= max_tile_rows(target, choice.vectors);
}

/// For one pixel and one kernel row.
double step_cycles_of(const Choice& choice, int64_t rows, int64_t vectors, int64_t kernel) {
  const int64_t runs = ceil_divide(kernel, choice.taps);
  const auto with_taps = [&](int64_t taps) {
    return choice.swapped ? contraction_cycles(rows, choice.tile, vectors * taps, choice.vectors * taps)
                          : contraction_cycles(rows * taps, choice.tile * taps, vectors, choice.vectors);
  };
  return real(kernel % runs) * with_taps(kernel / runs + 1) + real(runs - kernel % runs) * with_taps(kernel / runs);
}

/// The best with one tap, and the best with several if that is better still.
std::vector<Choice> register_tiles(const Convolution& conv, const Target& target, int64_t swapped) {
  const int64_t rows = swapped ? conv.filters() : conv.channels(), across = swapped ? conv.channels() : conv.filters();
  const int64_t all_vectors = ceil_divide(across, vector_for(target, conv.scalar, across).lanes);
  const int64_t kernel = conv.window[dim::width].kernel;
  std::vector<Choice> best;
  double least = INFINITY;
  for (int64_t taps = 1; taps <= std::min<int64_t>(kernel, 8); ++taps) {
    if (balanced_size(kernel, taps) != taps) continue;
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
      const int64_t most = swapped ? max_tile_rows(target, vectors * taps) : max_tile_rows(target, vectors) / taps;
      if (most < 1) continue;
      const Choice choice{swapped, balanced_size(rows, std::min<int64_t>(most, 14)), vectors, taps};
      const double cycles = step_cycles_of(choice, rows, all_vectors, kernel) * (taps > 1 ? 1.02 : 1);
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
  explicit Model(const Direct& plan) : Direct(plan) {}

  double cycles() const {
    const Layout sums = sums_layout();
    const Extents block{outputs_[dim::channel], inputs_[dim::channel], sums.extents[2], sums.extents[3],
                        sums.extents[4]};
    const double finishing = overlapped(copy_cycles(target_, conv_.scalar, sums, block, conv_.w),
                                        fetch_box_cycles(conv_, target_, conv_.w, block, conv_.bytes()));
    const Convolution y_reader = reading_y(conv_);
    double alone = 3 * overflow_cycles(target_, all_bytes_), meanwhile = fetching();
    for (const bool is_x : {true, false}) {
      const Convolution& source = is_x ? conv_ : y_reader;
      const Extents& box = is_x ? inputs_ : outputs_;
      const double reading = fetch_box_cycles(source, target_, source.x, source.reach(box), reduction_.footprint());
      if ((is_x ? choice_.x_staged : choice_.y_staged) == 0) {
        meanwhile += 0.88 * reading;
        alone += (is_x != (choice_.swapped != 0) && outruns_prefetcher(source.x) ? 2 : 0.33) * reading;
        continue;
      }
      alone += overlapped(1.2 * Stager::cycles(source, target_, dim::channel, box) +
                              1.8 * fetch_cycles(target_, Stager::bytes(source, box), all_bytes_),
                          1.5 * reading);
    }
    return reduction_.cycles(alone + overlapped(computing(), meanwhile), finishing, sums_bytes_);
  }

 private:
  double computing() const {
    const Axis& across = conv_.window[dim::width];
    const double kernel_rows = real(conv_.taps() / across.kernel);
    const double density = conv_.density() / (skips_columns() ? 1 : across.density());
    const double stepping = pixels_ * density * kernel_rows * step_cycles_of(choice_, rows_, vectors_, across.kernel);
    const double lines = pixels_ / real(inputs_[dim::width]);
    return stepping * (skips_columns() ? 1.02 : 1) + tiles_ * panels_ * (tile_cycles + 8.0 + lines) +
           1.3 * real(rows_ * vectors_ * conv_.taps()) + (conv_.converts() ? converting() : 0);
  }

  /// Each tile widens again what it reads in place.
  double converting() const {
    const int64_t of_x = choice_.taps * (choice_.swapped ? choice_.vectors : choice_.tile),
                  of_y = choice_.swapped ? choice_.tile : choice_.vectors;
    const int64_t each_step = (choice_.x_staged ? 0 : of_x) + (choice_.y_staged ? 0 : of_y);
    return conversion_cycles * pixels_ * tiles_ * panels_ * real(each_step);
  }

  /// Whether a tile, which takes a few elements from each pixel, walks more far pages than hardware fetches ahead in.
  bool outruns_prefetcher(const Layout& layout) const {
    constexpr double most_pages = 64, page_bytes = 4096;
    const double step = std::min(real(layout.strides[dim::width] * bytes_), page_bytes);
    return target_.has_distant_l3 && is_far(conv_, target_) && step >= page_bytes / 4 &&
           pixels_ * step > most_pages * page_bytes;
  }

  /// The share of the nearest cache's sets that an operand can use, from pixel to pixel.
  double sets(bool is_x) const {
    if ((is_x ? choice_.x_staged : choice_.y_staged) != 0) return 1;
    const Layout& layout = is_x ? conv_.x : conv_.y;
    if (!layout.is_contiguous(dim::channel)) {  // a tile reads a few planes, each in order
      const double lines =
          usable_sets(target_, layout.strides[dim::channel] * bytes_) * real(target_.l1_bytes / cache_line_bytes);
      return std::min(1.0, lines / real(4 * choice_.tile));
    }
    return usable_sets(target_, layout.strides[dim::width] * (is_x ? conv_.window[dim::width].stride : 1) * bytes_);
  }

  /// Hardware does not fetch ahead for a panel that takes only a line or two from each of its pixels.
  double narrowness(double lines) const { return panels_ > 1 ? std::pow(std::clamp(4 / lines, 1.0, 3.0), 2) : 1; }

  /// Each tile reads a panel again, each panel the other operand, and each box the sums.
  double fetching() const {
    const double lines = real(choice_.vectors * type_.lanes) * bytes_ / cache_line_bytes;
    const double panel_sets = std::min(1.0, sets(choice_.swapped != 0) * lines), row_sets = sets(choice_.swapped == 0);
    const double panel_bytes = pixels_ * lines * cache_line_bytes, tile_bytes = pixels_ * cache_line_bytes;
    const double near_bytes = panel_bytes / panel_sets + tile_bytes / row_sets;
    const double each_tile =
        1.5 * stream_cycles(target_, panel_bytes * tiles_ * panels_, std::min(near_bytes, real(target_.l2_bytes) / 2)) /
        std::sqrt(panel_sets) * narrowness(lines);
    const double row_bytes = row_sets < 0.2 ? tile_bytes * tiles_ : pixels_ * real(rows_ * conv_.taps()) * bytes_;
    const double each_panel = 0.67 *
                              fetch_cycles(target_, row_bytes * panels_ * (choice_.swapped ? 1 : x_gaps_ * x_gaps_),
                                           all_bytes_ - sums_bytes_ + sums_bytes_ / panels_) /
                              std::sqrt(row_sets);
    return each_tile + each_panel + fetch_cycles(target_, 2.0 * sums_bytes_, all_bytes_);
  }

  const int bytes_ = conv_.element_bytes();
  // Of a visit.
  const double pixels_ = volume(inputs_) / real(inputs_[dim::channel]);
  const int64_t rows_ = (choice_.swapped ? outputs_ : inputs_)[dim::channel];
  const int64_t vectors_ = ceil_divide((choice_.swapped ? inputs_ : outputs_)[dim::channel], type_.lanes);
  const double panels_ = real(ceil_divide(vectors_, choice_.vectors));
  const double tiles_ = real(ceil_divide(rows_, choice_.tile) * conv_.taps()) / real(choice_.taps);  // for a panel
  const double sums_bytes_ = real(rows_ * vectors_ * type_.lanes) * real(conv_.taps()) * bytes_;
  // In place, a strided x takes up the lines of its gaps too.
  const double x_gaps_ = choice_.x_staged || conv_.x.is_contiguous(dim::channel)
                             ? 1
                             : real(std::clamp<int64_t>(conv_.x.step(dim::width), 1, 4));
  const double all_bytes_ = sums_bytes_ + x_gaps_ * Stager::bytes(conv_, inputs_) + volume(outputs_) * bytes_;
};

bool has_vectors(const Layout& layout) { return layout.block == 1 && layout.is_contiguous(dim::channel); }

}  // namespace

std::vector<Choice> Direct::propose(const Convolution& conv, const Target& target) {
  std::vector<Choice> choices;
  const int64_t line = cache_line_bytes / conv.element_bytes();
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
      for (const int64_t parts : Reduction::part_counts(target, blocks)) {
        choice.parts = parts;
        for (const Pixels& box : pixel_boxes(conv, {1, 1, 56}, 3, 1600, parts)) {
          choice.box = box;
          for (const int64_t staged : {0, 1, 2, 3}) {
            choice.x_staged = staged / 2;
            choice.y_staged = staged % 2;
            choices.push_back(choice);
          }
        }
      }
    }
  }
  return choices;
}

Estimate Direct::estimate() const {
  if (!fits(target_, choice_)) return decline("the tile does not fit the registers");
  const auto is_readable = [&](const Layout& layout, bool as_vectors) {
    return as_vectors ? has_vectors(layout) : layout.block == 1;
  };
  if (!choice_.x_staged &&
      (!is_readable(conv_.x, choice_.swapped != 0) || (choice_.taps > 1 && conv_.window[dim::width].is_padded())))
    return decline("x has to be staged");
  if (!choice_.y_staged && !is_readable(conv_.y, choice_.swapped == 0)) return decline("y has to be staged");
  if (const char* objection = choice_.x_staged ? Stager::objection(conv_, inputs_) : nullptr) return decline(objection);
  if (volume(outputs_) > most_box_elements) return decline("a box is too large");
  const double sums =
      real(outputs_[dim::channel] + type_.lanes) * real(inputs_[dim::channel] + type_.lanes) * real(conv_.taps());
  if (const char* objection = reduction_.objection(inputs_[2] * inputs_[3] * inputs_[4], 1, sums))
    return decline(objection);
  return {Model(*this).cycles()};
}

}  // namespace cj::conv::gradient
