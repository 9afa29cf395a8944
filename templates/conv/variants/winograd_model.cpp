// The schedules of the Winograd variant that are worth a look, and what each should cost.
#include "templates/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/variants/winograd.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

using Choice = Winograd::Choice;

const char* objection(const Convolution& conv) {
  if (conv.math == Math::strict) return "math=strict admits only plain products";
  if (!conv.window[dim::depth].is_pointwise()) return "the window slides along three axes";
  for (const int d : {dim::height, dim::width}) {
    const Axis& axis = conv.window[d];
    if (axis.dilation > 1 || axis.stride > std::min<int64_t>(axis.kernel, 2)) return "the window skips inputs";
    // Errors are relative to the largest terms of a patch, so outputs with few terms would drown.
    if (axis.widest_pad() >= axis.kernel || axis.input < axis.kernel)
      return "too much of the window lies in the padding";
  }
  return conv.taps() == 1 ? "there is only one tap" : nullptr;
}

bool has_points(const Axis& axis, int64_t outputs) {
  return points_per_phase(outputs, axis.kernel, axis.stride) <= max_points_per_phase;
}

std::vector<std::pair<int64_t, int64_t>> patch_sizes(const Convolution& conv) {
  const auto size = [&](int d, int64_t wanted) {
    const Axis& axis = conv.window[d];
    const int64_t most = max_points_per_phase + 1 - ceil_divide(axis.kernel, axis.stride);
    return axis.kernel == 1 || most < 2 ? 1 : balanced_size(axis.output, std::min(wanted, most));
  };
  std::vector<std::pair<int64_t, int64_t>> sizes;
  for (const auto& [down, across] : {std::pair{1, 4}, {2, 2}, {2, 4}, {3, 3}, {4, 4}, {4, 6}, {5, 5}, {6, 6}}) {
    const std::pair patch{size(dim::height, down), size(dim::width, across)};
    if (patch.first * patch.second > 1 && std::ranges::count(sizes, patch) == 0) sizes.push_back(patch);
  }
  return sizes;
}

std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t patches, int64_t all_vectors) {
  std::tuple<double, int64_t, int64_t> best{INFINITY, 1, 1};
  for (int64_t vectors = 1; vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
    const int64_t tile = balanced_size(patches, std::min<int64_t>(max_tile_rows(target, vectors), 14));
    best = std::min(best, {contraction_cycles(patches, tile, all_vectors, vectors), tile, vectors});
  }
  return {std::get<1>(best), std::get<2>(best)};
}

class Model : Winograd {
 public:
  explicit Model(const Winograd& plan) : Winograd(plan) {}

  double cycles() const {
    const Extents all = in_whole_patches(conv_.y.extents);
    const double boxes = volume(all) / volume(box_) / real(std::min(filters_per_task(), conv_.filters()));
    const double short_boxes = std::max(1.0, real(grid_.boxes()) / boxes);  // read as much of the filter as any
    return boxes * grid_.largest_share() * box_cycles(short_boxes) + filter_cycles();
  }

 private:
  double transform_cycles(LinearMap Algorithm::* which) const {
    const auto pass = [](const LinearMap& map) {
      return 0.64 * issue_cycles(1.25 * real(map.operations()), map.inputs, real(std::ssize(map.outputs))) + 2.1;
    };
    const LinearMap &first = vertical().*which, &second = horizontal().*which;
    return second.inputs * pass(first) + real(std::ssize(first.outputs)) * pass(second);
  }

  double filter_cycles() const {
    if (conv_.is_filter_constant) return 0;
    const double vectors = real(conv_.groups * conv_.channels() * ceil_divide(conv_.filters(), out_type_.lanes));
    const double gathering = real(conv_.taps()) * (conv_.w.step(dim::batch) == 1 ? 1 : 1.5 * out_type_.lanes);
    const double bytes = vectors * real(points() * out_type_.lanes) * conv_.element_bytes();
    return (vectors * (gathering + transform_cycles(&Algorithm::filter)) +
            2 * fetch_cycles(target_, bytes, bytes + conv_.bytes())) /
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
        1.2 * short_boxes *
        fetch_cycles(target_, filter_bytes_, grid_.boxes() > grid_.tasks() ? own_bytes + passing_bytes : all_bytes);
    const double fetching = reading_filter + moving_products +
                            stream_cycles(target_, input_bytes_ * blocks, block_bytes) + rereading(blocks);
    return going_in(all_bytes, own_bytes + 0.51 * passing_bytes) + overlapped(multiplying(), fetching) +
           going_out(all_bytes, 4.2 * moving_products);
  }

  double going_in(double all_bytes, double inputs_footprint) const {
    const double vectors = real(ceil_divide(conv_.channels(), in_type_.lanes));
    const Extents read = with_channels(is_staged() ? in_type_.lanes : conv_.channels());
    const double reading =
        0.34 * fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(read), all_bytes) * (is_staged() ? vectors : 1);
    const double transforming = real(patches_) * vectors * transform_cycles(&Algorithm::input);
    const double storing = 2.1 * fetch_cycles(target_, input_bytes_, inputs_footprint);
    if (!is_staged()) return overlapped(transforming, storing + reading);
    return overlapped(vectors * Stager::cycles(conv_, target_, dim::channel, read), reading) +
           overlapped(transforming, storing);
  }

  double multiplying() const {
    const double at_one_point =
        real(conv_.channels()) * contraction_cycles(patches_, choice_.tile, out_vectors_, choice_.vectors) +
        tiles_ * panels_ * tile_cycles + real(patches_ * out_vectors_) * 0.54;
    return real(points()) * at_one_point + (streams_filter() ? 0.19 * filter_bytes_ / cache_line_bytes : 0);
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
    const double transforming = real(patches_ * out_vectors_) * transform_cycles(&Algorithm::output);
    return overlapped(transforming + parts * Output::cycles(conv_, target_, out_type_, dim::channel, written),
                      reading_products + parts * write_box_cycles(conv_, target_, written, all_bytes));
  }

  const int bytes_ = conv_.element_bytes();
  // Of a box.
  const int64_t filters_ = std::min(filters_per_task(), conv_.filters());
  const int64_t out_vectors_ = ceil_divide(filters_, out_type_.lanes);
  const double panels_ = real(ceil_divide(filters_, width_));
  const double tiles_ = real(ceil_divide(patches_, choice_.tile));
  const double input_bytes_ = real(points() * patches_) * real(conv_.channels()) * bytes_;
  const double product_bytes_ = real(points() * patches_) * real(std::min(block_, filters_)) * bytes_;  // of one block
  const double filter_bytes_ = real(points() * conv_.channels()) * real(out_vectors_ * out_type_.lanes) * bytes_;
};

}  // namespace

std::vector<Choice> Winograd::propose(const Convolution& conv, const Target& target) {
  if (objection(conv) || conv.channels() < 8 || conv.filters() < 8) return {};
  const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
  const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
  std::vector<Choice> choices;
  for (const auto& [down, across] : patch_sizes(conv)) {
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
  return choices;
}

Estimate Winograd::estimate() const {
  if (const char* reason = objection(conv_)) return decline(reason);
  if (!has_points(conv_.window[dim::height], choice_.down) || !has_points(conv_.window[dim::width], choice_.across)) {
    return decline("the patch needs too many points");
  }
  if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
  if (real(patches_ * points()) * real(conv_.channels() + block_) > 0x1p26) return decline("a box is too large");
  if (!conv_.is_accurate(conv_.channels(), vertical().amplification * horizontal().amplification))
    return decline("its rounding errors come too near the bound");
  if (const char* reason = is_staged() ? Stager::objection(conv_, with_channels(in_type_.lanes)) : nullptr)
    return decline(reason);
  return {Model(*this).cycles()};
}

}  // namespace cj::conv
