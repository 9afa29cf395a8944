// The schedules of the Winograd variant that are worth a look, and what each should cost.
#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/winograd/patch_guard.h"
#include "templates/conv/winograd/winograd.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

using Choice = Winograd::Choice;

class Model : Winograd {
 public:
  explicit Model(const Winograd& plan) : Winograd(plan) {}

  double cycles() const {
    const Extents all = patches_.whole(conv_.y.extents);
    const double boxes = volume(all) / volume(box_) / real(std::min(filters_per_task(), conv_.filters()));
    const double short_boxes = std::max(1.0, real(grid_.boxes()) / boxes);  // read as much of the filter as any
    return boxes * grid_.largest_share() * box_cycles(short_boxes) + filter_cycles();
  }

 private:
  double filter_cycles() const {
    if (conv_.is_filter_constant) return 0;
    const double vectors = real(conv_.groups * conv_.channels() * ceil_divide(conv_.filters(), out_type_.lanes));
    const double gathering = copy_cycles(target_, conv_.scalar, conv_.w, piece_layout().extents, piece_layout()) /
                             real(piece_layout().extents[dim::channel]);
    const double bytes = vectors * real(points() * out_type_.lanes) * conv_.element_bytes();
    return (vectors * (gathering + patches_.cycles(&Algorithm::filter)) +
            2.0 * fetch_cycles(target_, bytes, bytes + conv_.bytes())) /
           real(target_.threads);
  }

  /// The three steps of a box follow one another, each with what it fetches.
  double box_cycles(double short_boxes) const {
    const double x_bytes = Stager::bytes(conv_, with_channels(conv_.channels())),
                 y_bytes = volume(with_channels(filters_)) * bytes_;
    const double own_bytes = input_bytes_ + product_bytes_, passing_bytes = filter_bytes_ + x_bytes + y_bytes;
    const double all_bytes = conv_.bytes() / real(grid_.tasks()) + filter_bytes_ * real(conv_.groups);
    const double blocks = real(ceil_divide(filters_, block_));
    const double block_bytes = own_bytes + filter_bytes_ / blocks;
    const double moving_products = fetch_cycles(target_, product_bytes_ * blocks, block_bytes);

    const double reading_filter =
        short_boxes *
        fetch_cycles(target_, filter_bytes_, grid_.boxes() > grid_.tasks() ? own_bytes + passing_bytes : all_bytes);
    const double fetching = reading_filter + 2 * moving_products +
                            stream_cycles(target_, input_bytes_ * blocks, block_bytes) + rereading(blocks);
    return InputTransform::cycles(conv_, target_, patches_, &Algorithm::input, with_channels(conv_.channels()),
                                  all_bytes, own_bytes + 0.44 * passing_bytes) +
           PatchGuard::cycles(conv_, target_, patches_, with_channels(conv_.channels())) +
           overlapped(multiplying(), fetching) + going_out(all_bytes, 2.8 * moving_products) +
           2 * overflow_cycles(target_, own_bytes);
  }

  double multiplying() const {
    const double at_one_point =
        real(conv_.channels()) * contraction_cycles(count_, choice_.tile, out_vectors_, choice_.vectors) +
        tiles_ * panels_ * tile_cycles + real(count_ * out_vectors_) * 0.54;
    return real(points()) * at_one_point + (choice_.fetch_w ? 0.13 * filter_bytes_ / cache_line_bytes : 0);
  }

  /// At one point, each tile reads a panel again, and each panel the inputs.
  double rereading(double blocks) const {
    const double panel_bytes = real(conv_.channels() * width_) * bytes_, slab_bytes = input_bytes_ / real(points());
    return stream_cycles(target_, filter_bytes_ * (tiles_ - 1), panel_bytes + 2 * slab_bytes / tiles_) +
           fetch_cycles(target_, input_bytes_ * (panels_ - blocks), slab_bytes + panel_bytes);
  }

  double going_out(double all_bytes, double reading_products) const {
    const Extents written =
        with_channels(Output::is_buffered(conv_, dim::channel) ? out_type_.lanes : std::min(block_, filters_));
    const double parts = real(filters_) / real(written[dim::channel]);
    const double transforming = real(count_ * out_vectors_) * patches_.cycles(&Algorithm::output);
    return overlapped(transforming + parts * Output::cycles(conv_, target_, out_type_, dim::channel, written),
                      reading_products + parts * write_box_cycles(conv_, target_, written, all_bytes));
  }

  const int bytes_ = conv_.element_bytes();
  // Of a box.
  const int64_t filters_ = std::min(filters_per_task(), conv_.filters());
  const int64_t out_vectors_ = ceil_divide(filters_, out_type_.lanes);
  const double panels_ = real(ceil_divide(filters_, width_));
  const double tiles_ = real(ceil_divide(count_, choice_.tile));
  const double input_bytes_ = real(points() * count_) * real(conv_.channels()) * bytes_;
  const double product_bytes_ = real(points() * count_) * real(std::min(block_, filters_)) * bytes_;  // of one block
  const double filter_bytes_ = real(points() * conv_.channels()) * real(out_vectors_ * out_type_.lanes) * bytes_;
};

}  // namespace

Choice Winograd::with_usual_prefetches() const {
  Choice choice = choice_;
  const double elements =
      real(points()) * (real(conv_.channels()) * real(conv_.filters()) + real(count_ * (conv_.channels() + block_)));
  choice.fetch_w = elements * conv_.element_bytes() > real(target_.l2_bytes);
  return choice;
}

std::vector<Choice> Winograd::propose(const Convolution& conv, const Target& target) {
  const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
  const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
  std::vector<Choice> choices;
  for (const auto& [unused, down, across] : Patches::sizes(conv)) {
    const int64_t sharing = conv.groups % target.threads == 0 ? 1 : target.threads;
    std::vector<Pixels> boxes = pixel_boxes(conv, {1, down, 7 * across}, 2, 128 * down * across, sharing);
    if (sharing > 1) boxes.push_back(pixel_boxes(conv, {1, down, across}, 128, 128 * down * across, 1).back());
    for (const Pixels& box : boxes) {
      const int64_t patches = box.depth * ceil_divide(box.rows, down) * ceil_divide(box.columns, across);
      const auto [tile, vectors] = best_tile(target, patches, all_vectors);
      const int64_t all_panels = ceil_divide(all_vectors, vectors);
      for (const int64_t panels : growing_sizes(1, 2, all_panels)) {
        if (panels == 1 || 2 * panels >= all_panels) choices.push_back({down, across, tile, vectors, panels, box});
      }
    }
  }
  for (Choice& choice : choices) choice = Winograd(conv, target, choice).with_usual_prefetches();
  return choices;
}

Estimate Winograd::estimate() const {
  if (const char* reason = patches_.objection()) return decline(reason);
  if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
  if (real(count_ * points()) * real(conv_.channels() + block_) > most_box_elements)
    return decline("a box is too large");
  if (!conv_.is_accurate(conv_.channels(), patches_.amplification()))
    return decline("its rounding errors come too near the bound");
  if (const char* reason = InputTransform::objection(conv_, target_, with_channels(conv_.channels())))
    return decline(reason);
  return {Model(*this).cycles()};
}

}  // namespace cj::conv
