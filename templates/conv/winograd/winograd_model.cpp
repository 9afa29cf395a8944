// The schedules of the Winograd variant that are worth a look, and what each should cost.
#include "templates/conv/winograd/winograd.h"

namespace cj::conv {
namespace {

using Choice = Winograd::Choice;

class Model : Winograd {
 public:
  explicit Model(const Winograd& leaf) : Winograd(leaf) {}

  void count_all(const Tally& tally) const {
    if (!conv_.is_filter_constant) count_filter(tally.step("pack").times(1 / real(target_.threads)));
    const Extents& y = conv_.y.extents;
    const double boxes = real(y[dim::batch] * y[dim::channel]) * real(patches_.count(y)) / real(count_ * filters_);
    const Tally box = tally.times(boxes * grid_.largest_share());
    const Extents inputs = clipped(conv_.channels());
    const double passing_bytes =
        filter_bytes_ + (volume(patches_.reach(inputs)) + volume(with_channels(filters_))) * bytes_;
    const double all_bytes = footprint() + filter_bytes_ * real(conv_.groups);
    InputTransform::count(box, source_, patches_, &Algorithm::input, inputs, all_bytes,
                          own_bytes_ + tally[Price::passing_share] * passing_bytes);
    PatchGuard::count(box.step("guard"), source_, patches_, inputs);
    const Tally tiles = box.step("tiles");
    count_tiles(tiles);
    // A short box reads as much of the filter as any.
    tiles.meanwhile()
        .times(Price::winograd_filter_read)
        .times(std::max(1.0, real(grid_.boxes()) / boxes))
        .fetch(filter_bytes_, grid_.boxes() > grid_.tasks() ? own_bytes_ + passing_bytes : all_bytes);
    if (target_.has_cold_filter) {
      const double parts = std::max(1.0, real(conv_.filters() * conv_.groups) / real(filters_ * grid_.tasks()));
      tiles.meanwhile().add(Price::cold_line,
                            parts * filter_bytes_ / cache_line_bytes / (boxes * grid_.largest_share()));
    }
    count_outputs(box.step("sink"), all_bytes);
    box.step("tiles").times(Price::winograd_overflow).overflow(own_bytes_);
  }

 private:
  void count_filter(const Tally& tally) const {
    const double vectors = real(conv_.groups * conv_.channels() * ceil_divide(conv_.filters(), out_type_.lanes));
    const Layout part = part_layout();
    count_copy(tally.times(vectors / real(part.extents[dim::channel])), conv_.scalar, conv_.w, part.extents, part);
    patches_.count_transform(tally.times(vectors * pieces_), &Algorithm::filter);
    const double bytes = vectors * pieces_ * real(points() * out_type_.lanes) * bytes_;
    tally.times(Price::winograd_filter_write).fetch(bytes, bytes + conv_.bytes());
  }

  void count_tiles(const Tally& tally) const {
    const Tally point = tally.times(real(points()) * pieces_ * conv_.window[dim::depth].density()),
                memory = tally.meanwhile();
    point.times(real(conv_.channels() * (count_ / run_)))
        .contraction(run_, choice_.tile, out_vectors_, choice_.vectors);
    point.add(Price::tile, tiles_ * panels_);
    point.add(Price::winograd_sum, real(count_ * out_vectors_));
    if (choice_.fetch_w) tally.add(Price::winograd_prefetch, filter_bytes_ / cache_line_bytes);
    memory.times(Price::winograd_product_write).fetch(product_bytes_ * blocks_, block_bytes_);
    memory.stream(input_bytes_ * blocks_, block_bytes_);
    // At one point, each tile reads a panel again, and each panel the inputs.
    const double panel_bytes = real(terms() * width_) * bytes_, slab_bytes = input_bytes_ / real(points());
    memory.stream(filter_bytes_ * (tiles_ - 1), panel_bytes + 2 * slab_bytes / tiles_);
    memory.times(Price::winograd_reread).fetch(input_bytes_ * (panels_ - blocks_), slab_bytes + panel_bytes);
  }

  void count_outputs(const Tally& tally, double all_bytes) const {
    Sink sink = sink_;
    if (!sink.is_buffered) sink.largest_box[dim::channel] = std::min(block_, filters_);
    const Tally part = tally.times(real(filters_) / real(sink.largest_box[dim::channel]));
    patches_.count_transform(tally.times(real(count_ * out_vectors_)), &Algorithm::output);
    sink.count(part, conv_.y, conv_.epilogue);
    tally.meanwhile().times(Price::winograd_product_read).fetch(product_bytes_ * blocks_, block_bytes_);
    count_writing(part.meanwhile().times(Price::winograd_write), sink.largest_box, all_bytes);
  }

  const int bytes_ = conv_.element_bytes();
  // Of a box.
  const int64_t filters_ = std::min(filters_per_task(), conv_.filters());
  const int64_t out_vectors_ = ceil_divide(filters_, out_type_.lanes);
  const double panels_ = real(ceil_divide(filters_, width_));
  const int64_t run_ = patches_.run(clipped(1));
  const double pieces_ = real(patches_.pieces()), tiles_ = real(count_ / run_ * ceil_divide(run_, choice_.tile));
  const double input_bytes_ = real(points() * patches_.inputs(clipped(1))) * real(conv_.channels()) * bytes_;
  const double product_bytes_ = real(points() * count_) * real(std::min(block_, filters_)) * bytes_;  // of one block
  const double filter_bytes_ = real(points() * terms()) * real(out_vectors_ * out_type_.lanes) * bytes_;
  const double blocks_ = real(ceil_divide(filters_, block_));
  const double own_bytes_ = input_bytes_ + product_bytes_, block_bytes_ = own_bytes_ + filter_bytes_ / blocks_;
};

}  // namespace

Choice Winograd::with_usual_prefetches() const {
  Choice choice = choice_;
  const double elements =
      real(points()) * (real(terms()) * real(conv_.filters()) + real(count_ * (conv_.channels() + block_)));
  choice.fetch_w = target_.has_cold_filter || elements * conv_.element_bytes() > real(target_.l2_bytes);
  return choice;
}

std::vector<Choice> Winograd::propose(const Convolution& conv, const Target& target) {
  const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
  const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
  std::vector<Choice> choices;
  for (const Patches& patches : Patches::sizes(conv)) {
    if (patches.pieces() > 1 && !PatchGuard::is_tolerant(patches)) continue;
    const int64_t down = patches[dim::height].outputs, across = patches[dim::width].outputs;
    const int64_t sharing = conv.groups % target.threads == 0 ? 1 : target.threads;
    std::vector<Pixels> boxes = patches.boxes(7, sharing);
    if (sharing > 1) boxes.push_back(patches.boxes(1, 1).back());
    for (const Pixels& box : boxes) {
      const auto [tile, vectors] = best_tile(target, patches.run(box_extents(conv, 1, box)), all_vectors);
      const int64_t all_panels = ceil_divide(all_vectors, vectors);
      for (const int64_t panels : growing_sizes(1, 2, all_panels)) {
        if (panels == 1 || 2 * panels >= all_panels) choices.push_back({down, across, tile, vectors, panels, box});
      }
    }
    // A small map has too few patches for many threads, which then share narrow panels of larger boxes. Each repeats
    // the input's transform, and with a stride the method saves too little to pay for that.
    const bool shares_panels = sharing > 1 && conv.groups * patches.count(conv.y.extents) < 16 * sharing &&
                               conv.window[dim::height].stride * conv.window[dim::width].stride == 1;
    for (int64_t vectors = 1; shares_panels && vectors <= std::min<int64_t>(all_vectors, 2); ++vectors) {
      const int64_t blocks = conv.groups * ceil_divide(all_vectors, vectors);
      for (const Pixels& box : patches.boxes(1, ceil_divide(sharing, blocks))) {
        const int64_t run = patches.run(box_extents(conv, 1, box));
        const int64_t tile = balanced_size(run, std::min<int64_t>(max_tile_rows(target, vectors), 14));
        choices.push_back({down, across, tile, vectors, 1, box});
      }
    }
  }
  for (Choice& choice : choices) choice = Winograd(conv, target, choice).with_usual_prefetches();
  return choices;
}

const char* Winograd::objection() const {
  if (const char* reason = patches_.objection()) return reason;
  if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return "the tile does not fit the registers";
  const double reach = volume(patches_.reach(clipped(1)));  // so that the count cannot overflow
  if (reach > most_box_elements ||
      real(patches_.inputs(clipped(1)) * points()) * real(conv_.channels() + block_) > most_box_elements)
    return "a box is too large";
  if (!conv_.is_accurate(conv_.channels() + patches_.pieces() - 1, patches_.amplification()))
    return "its rounding errors come too near the bound";
  if (source_.objection()) return source_.objection();
  return Source(conv_.x, conv_.window, out_type_, dim::channel, clipped(1), true).objection();  // the fallback's
}

void Winograd::count(const Tally& tally) const { Model(*this).count_all(tally); }

Direct::Choice Winograd::fallback_choice() const {
  constexpr int64_t most_columns = 14;
  const int64_t vectors = choice_.vectors % 2 == 0 ? 2 : choice_.vectors;  // wide tiles read the least of the filter
  const int64_t columns = std::min(box_[dim::width], conv_.y.extents[dim::width]), line = line_elements(conv_.scalar);
  const int64_t chunk = std::max<int64_t>(most_terms_in_part(conv_.scalar) / conv_.taps() / line, 1) * line;
  return {.tile = balanced_size(columns, std::min(max_tile_rows(target_, vectors), most_columns)),
          .vectors = vectors,
          .chunk = balanced_size(conv_.channels(), std::min(chunk, 16 * line), line),
          .panels = 1,
          .box = {box_[dim::depth], box_[dim::height], box_[dim::width]},
          .staged = 1,
          .fetch_w =
              conv_.is_filter_constant && volume(conv_.w.extents) * conv_.element_bytes() > real(target_.l2_bytes) / 2};
}

std::vector<Outline> Winograd::parts() const {
  const Direct::Choice choice = fallback_choice();
  Settings settings{};
  std::memcpy(settings.data(), &choice, sizeof choice);
  Outline fallback =
      Outline::of("for suspect patches, " + spell_schedule(direct.name, Direct::knobs, settings),
                  cost_of(target_, [&](const Tally& tally) { Direct(conv_, target_, choice).count(tally); }), {});
  fallback.repeats = 0;
  return {fallback};
}

}  // namespace cj::conv
