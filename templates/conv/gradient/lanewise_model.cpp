// The schedules of the lanewise gradient that are worth a look, and what each should cost.
#include "templates/conv/gradient/lanewise.h"

namespace cj::conv::gradient {
namespace {

using Choice = Lanewise::Choice;

bool can_read_in_place(const Convolution& conv, bool is_planar) {
  if (!is_planar) return conv.x.step(dim::channel) <= 1;
  const Axis& across = conv.window[dim::width];
  return conv.x.block == 1 && conv.x.step(dim::width) <= 1 && across.stride == 1 && !across.is_padded();
}

int64_t registers(const Choice& choice) {
  return choice.filters * (choice.down * choice.across * Lanewise::copies(choice) + choice.patch) +
         2;  // x, and a mask for it
}

std::vector<Choice> register_tiles(const Convolution& conv, const Target& target, int64_t planar) {
  const int64_t height = conv.window[dim::height].kernel, width = conv.window[dim::width].kernel;
  const int64_t room = target.vector_registers * 5 / 8;
  std::vector<Choice> shapes;
  for (const int64_t wanted : {1, 2, 4}) {
    Choice choice{.planar = planar, .filters = balanced_size(conv.filters(), wanted)};
    if (!shapes.empty() && shapes.back().filters == choice.filters) continue;
    int64_t &moving = planar ? choice.down : choice.across, &fixed = planar ? choice.across : choice.down;
    moving = balanced_size(planar ? height : width, std::min<int64_t>(room / choice.filters, 16));
    fixed = balanced_size(planar ? width : height, std::min<int64_t>(room / choice.filters / moving, 16));
    choice.patch = 8;
    while (choice.patch > 1 && registers(choice) > target.vector_registers) --choice.patch;
    choice.patch = balanced_size(conv.y.extents[planar ? dim::height : dim::width], choice.patch);
    shapes.push_back(choice);
  }
  return shapes;
}

}  // namespace

std::vector<Choice> Lanewise::propose(const Convolution& conv, const Target& target) {
  constexpr int64_t most_pairs = 256;
  if (conv.channels() * conv.filters() > most_pairs) return {};
  const int64_t line = line_elements(conv.scalar);
  const bool is_interleaved = conv.x.step(dim::channel) == 1 || conv.y.step(dim::channel) == 1;
  std::vector<Choice> choices;
  for (int64_t planar = conv.is_depthwise() && conv.groups > 1 ? 0 : 1; planar < 2; ++planar) {
    std::vector<int64_t> group_counts{
        planar && !is_interleaved ? 1 : ceil_divide(line, std::min(conv.channels(), conv.filters()))};
    if (!planar && is_interleaved) group_counts.push_back(balanced_size(conv.groups, 64 * line, line));
    for (Choice choice : register_tiles(conv, target, planar)) {
      for (const int64_t groups : group_counts) {
        choice.groups = std::min(groups, conv.groups);
        for (const int64_t parts : part_counts(target, ceil_divide(conv.groups, groups))) {
          choice.parts = parts;
          for (const Pixels& box : pixel_boxes(
                   conv, planar ? Pixels{1, choice.patch, 8 * line} : Pixels{1, 1, is_far(conv, target) ? 16 : 32}, 3,
                   1 << 14, parts)) {
            choice.box = box;
            for (choice.x_staged = can_read_in_place(conv, planar != 0) ? 0 : 1; choice.x_staged < 2; ++choice.x_staged)
              choices.push_back(choice);
          }
        }
      }
    }
  }
  return choices;
}

const char* Lanewise::objection() const {
  if (!choice_.planar && (!conv_.is_depthwise() || choice_.filters > 1))
    return "each group must have one channel and one filter";
  if (registers(choice_) > target_.vector_registers) return "the tile does not fit the registers";
  if (!choice_.x_staged && !can_read_in_place(conv_, choice_.planar != 0)) return "x has to be staged";
  if (volume(outputs_) > most_box_elements) return "a box is too large";
  const double sums = volume(conv_.w.extents) / real(conv_.groups) * real(groups_) * type_.lanes;
  return objection_to_sums(inputs_[2] * inputs_[3] * inputs_[4], 1, sums);
}

void Lanewise::count(const Tally& tally) const {
  const int bytes = conv_.element_bytes();
  const double sums_bytes = real(sums_layout().span()) * bytes, all_bytes = x_.bytes() + y_.bytes() + sums_bytes;
  const auto [visit, finishing] = count_blocks(tally, sums_bytes);
  const Tally waiting = visit.step("source"), computing = visit.step("tiles"), fetching = computing.meanwhile();
  // Hardware does not prefetch vectors that lie apart, and a patch waits for each.
  const bool is_scattered = !choice_.planar && !streams() &&
                            (is_far(conv_, target_) || (groups_ < conv_.groups && groups_ * bytes <= cache_line_bytes));
  for (const Source* source : {&x_, &y_}) {
    if (source->is_staged()) {
      const Tally staging = visit.step("source");
      source->count_staging(staging.times(Price::lanewise_staging));
      staging.times(Price::lanewise_staged_write).fetch(source->bytes(), all_bytes);
      source->count_reading(staging.meanwhile(), footprint());
      continue;
    }
    Extents fresh = source->reach();
    // A stream still has the rows that it shares with the box above.
    if (streams()) fresh[dim::height] = outputs_[dim::height] * source->window()[dim::height].stride;
    (is_scattered ? waiting : fetching)
        .times(is_scattered && !is_far(conv_, target_) ? Price::lanewise_near_read : Price::lanewise_read)
        .fetch(source->layout(), fresh, bytes, footprint());
  }

  // Of the mean register tile and patch.
  const auto mean = [](int64_t extent, int64_t size) { return real(extent) / real(ceil_divide(extent, size)); };
  const double down = mean(conv_.window[dim::height].kernel, choice_.down),
               across = mean(conv_.window[dim::width].kernel, choice_.across);
  const double filters = mean(conv_.filters(), choice_.filters), patch = mean(outputs_[shared_], choice_.patch);
  const double sums = filters * down * across, moving = choice_.planar ? down : across;
  const Axis& axis = conv_.window[shared_];
  const double x_loads =
      down * across / moving *
      std::min(patch * moving, (patch - 1) * real(axis.stride) + (moving - 1) * real(axis.dilation) + 1);
  const double unaligned = choice_.planar && conv_.window[dim::width].kernel > 1
                               ? 1 + tally[Price::lanewise_split_load] * real(type_.lanes * bytes) / cache_line_bytes
                               : 1;
  const double sum_vectors = real(choice_.planar ? groups_ : ceil_divide(groups_, type_.lanes)) *
                             real(conv_.filters() * conv_.channels()) * real(conv_.taps());
  const double positions =
      volume(outputs_) / real(outputs_[dim::channel]) *
      (choice_.planar ? real(ceil_divide(outputs_[dim::width], type_.lanes)) / real(outputs_[dim::width]) : 1);
  const double patches = sum_vectors / sums * positions / patch;
  const double tile_bytes = choice_.planar ? (x_.bytes() + y_.bytes()) / real(groups_) : all_bytes;

  const Tally each = computing.times(patches);
  each.products(sums * patch, x_loads * unaligned + filters * patch, patch / real(copies(choice_)));
  each.add(Price::lanewise_patch);
  if (conv_.converts())
    each.add(Price::conversion, (x_.is_staged() ? 0 : x_loads) + (y_.is_staged() ? 0 : filters * patch));
  // The pixels of a few rows, read in place, may compete for a few sets of L1.
  const double room = usable_lines(target_, conv_.x.strides[dim::width] * bytes);
  if (!choice_.planar && !choice_.x_staged && 2 * room < usable_lines(target_, 0))
    each.add(Price::lanewise_conflict,
             (x_loads + patch) * std::min(real(outputs_[dim::width]) * (down + 1) / room, 1.0));
  computing.add(Price::lanewise_sum, sum_vectors);
  computing.add(Price::lanewise_tile, sum_vectors / sums);
  fetching.times(Price::lanewise_reread)
      .fetch(patches * (x_loads * moving / (down * across) + filters * patch) * type_.lanes * bytes, tile_bytes);
  fetching.fetch(2 * sums_bytes, all_bytes);
  if (!choice_.planar && type_.lanes * bytes < cache_line_bytes) {
    // The next vector has the other half of the same lines, if the cache's sets could hold them all.
    const double lines = all_bytes / real(groups_ * bytes);
    const double sets = choice_.x_staged ? 1 : usable_sets(target_, conv_.x.strides[dim::width] * bytes);
    waiting.fetch(all_bytes, std::min(lines * cache_line_bytes / sets, 2 * real(target_.l1_bytes)));
    if (!choice_.x_staged)
      waiting.times(Price::lanewise_translation)
          .times(patches * (x_loads + patch))
          .translate(static_cast<int64_t>(lines), conv_.x.strides[dim::width] * bytes);
  }
  finishing.add(choice_.planar ? Price::lanewise_planar_result : Price::lanewise_result, sum_vectors);
}

}  // namespace cj::conv::gradient
