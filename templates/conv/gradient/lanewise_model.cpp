// The schedules of the lanewise gradient that are worth a look, and what each should cost.
#include "templates/conv/gradient/lanewise.h"
#include "templates/conv/stager.h"

namespace cj::conv::gradient {
namespace {

using Choice = Lanewise::Choice;

bool is_depthwise(const Convolution& conv) { return conv.channels() == 1 && conv.filters() == 1; }

bool can_read_in_place(const Convolution& conv, bool is_planar) {
  if (!is_planar) return conv.x.step(dim::channel) <= 1;
  const Axis& across = conv.window[dim::width];
  return conv.x.block == 1 && conv.x.step(dim::width) <= 1 && across.stride == 1 && !across.is_padded();
}

class Model : Lanewise {
 public:
  explicit Model(const Lanewise& plan) : Lanewise(plan) {}

  static int64_t registers(const Choice& choice) {
    return choice.filters * (choice.down * choice.across * copies(choice) + choice.patch) + 2;  // x, and a mask for it
  }

  double cycles() const {
    const int bytes = conv_.element_bytes();
    const Convolution y_reader = reading_y(conv_);
    const double x_bytes = Stager::bytes(conv_, inputs_), y_bytes = volume(outputs_) * bytes;
    const double sums_bytes = real(sums_layout().span()) * bytes;
    const double all_bytes = x_bytes + y_bytes + sums_bytes;
    double alone = 0, meanwhile = 0;
    for (const bool is_x : {true, false}) {
      const Convolution& source = is_x ? conv_ : y_reader;
      const Extents& box = is_x ? inputs_ : outputs_;
      Extents fresh = source.reach(box);
      // A stream still has the rows that it shares with the box above.
      if (streams()) fresh[dim::height] = box[dim::height] * source.window[dim::height].stride;
      const double reading = fetch_box_cycles(source, target_, source.x, fresh, reduction_.footprint());
      if (is_x ? choice_.x_staged == 0 : !stages_y()) {
        // Hardware does not fetch ahead for vectors that lie apart, and a patch waits for each.
        const bool is_scattered =
            !choice_.planar && !streams() &&
            (is_far(conv_, target_) || (groups_ < conv_.groups && groups_ * bytes <= cache_line_bytes));
        (is_scattered ? alone : meanwhile) += 0.8 * reading;
      } else {
        alone += overlapped(1.3 * Stager::cycles(source, target_, along_, box) +
                                fetch_cycles(target_, 3.0 * Stager::bytes(source, box), all_bytes),
                            reading);
      }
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
                                 ? 1 + 1.2 * real(type_.lanes * bytes) / cache_line_bytes
                                 : 1;
    const double step =
        std::max(step_cycles(sums * patch, x_loads * unaligned + filters * patch), 4 * patch / real(copies(choice_))) +
        1;

    const double sum_vectors = real(choice_.planar ? groups_ : ceil_divide(groups_, type_.lanes)) *
                               real(conv_.filters() * conv_.channels()) * real(conv_.taps());
    const double positions =
        volume(outputs_) / real(outputs_[dim::channel]) *
        (choice_.planar ? real(ceil_divide(outputs_[dim::width], type_.lanes)) / real(outputs_[dim::width]) : 1);
    const double patches = sum_vectors / sums * positions / patch;
    const double tile_bytes = choice_.planar ? (x_bytes + y_bytes) / real(groups_) : all_bytes;
    meanwhile +=
        1.8 * fetch_cycles(target_,
                           patches * (x_loads * moving / (down * across) + filters * patch) * type_.lanes * bytes,
                           tile_bytes) +
        fetch_cycles(target_, 2 * sums_bytes, all_bytes);
    if (!choice_.planar && type_.lanes * bytes < cache_line_bytes) {
      // The next vector has the other half of the same lines, if the cache's sets could hold them all.
      const double lines = all_bytes / real(groups_ * bytes);
      const double sets = choice_.x_staged ? 1 : usable_sets(target_, conv_.x.strides[dim::width] * bytes);
      alone += fetch_cycles(target_, all_bytes, std::min(lines * cache_line_bytes / sets, 2 * real(target_.l1_bytes)));
      if (!choice_.x_staged)
        alone +=
            patches * (x_loads + patch) * page_cycles(static_cast<int64_t>(lines), conv_.x.strides[dim::width] * bytes);
    }
    const double computing = patches * step + sum_vectors * (1.5 + 10.0 / sums);
    return reduction_.cycles(alone + overlapped(computing, meanwhile), sum_vectors * (choice_.planar ? 8 : 6),
                             sums_bytes);
  }
};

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
    while (choice.patch > 1 && Model::registers(choice) > target.vector_registers) --choice.patch;
    choice.patch = balanced_size(conv.y.extents[planar ? dim::height : dim::width], choice.patch);
    shapes.push_back(choice);
  }
  return shapes;
}

}  // namespace

std::vector<Choice> Lanewise::propose(const Convolution& conv, const Target& target) {
  constexpr int64_t most_pairs = 256;
  if (conv.channels() * conv.filters() > most_pairs) return {};
  const int64_t line = cache_line_bytes / conv.element_bytes();
  const bool is_interleaved = conv.x.step(dim::channel) == 1 || conv.y.step(dim::channel) == 1;
  std::vector<Choice> choices;
  for (int64_t planar = is_depthwise(conv) && conv.groups > 1 ? 0 : 1; planar < 2; ++planar) {
    std::vector<int64_t> group_counts{
        planar && !is_interleaved ? 1 : ceil_divide(line, std::min(conv.channels(), conv.filters()))};
    if (!planar && is_interleaved) group_counts.push_back(balanced_size(conv.groups, 64 * line, line));
    for (Choice choice : register_tiles(conv, target, planar)) {
      for (const int64_t groups : group_counts) {
        choice.groups = std::min(groups, conv.groups);
        for (const int64_t parts : Reduction::part_counts(target, ceil_divide(conv.groups, groups))) {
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

Estimate Lanewise::estimate() const {
  if (!choice_.planar && (!is_depthwise(conv_) || choice_.filters > 1))
    return decline("each group must have one channel and one filter");
  if (Model::registers(choice_) > target_.vector_registers) return decline("the tile does not fit the registers");
  if (!choice_.x_staged && !can_read_in_place(conv_, choice_.planar != 0)) return decline("x has to be staged");
  if (const char* objection = choice_.x_staged ? Stager::objection(conv_, inputs_) : nullptr) return decline(objection);
  if (volume(outputs_) > most_box_elements) return decline("a box is too large");
  const double sums = volume(conv_.w.extents) / real(conv_.groups) * real(groups_) * type_.lanes;
  if (const char* objection = reduction_.objection(inputs_[2] * inputs_[3] * inputs_[4], 1, sums))
    return decline(objection);
  return {Model(*this).cycles()};
}

}  // namespace cj::conv::gradient
