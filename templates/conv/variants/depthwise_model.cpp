// The schedules of the depthwise variant that are worth a look, and what each should cost.
#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/variants/depthwise.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

using Choice = Depthwise::Choice;

bool applies(const Convolution& conv) { return conv.groups > 1 && conv.channels() == 1 && conv.filters() == 1; }

int64_t registers(const Convolution& conv, const Choice& choice) {
  const int64_t held = std::min(choice.lines, conv.window[dim::height].kernel) * choice.taps;
  return choice.lines * choice.tile + held + 2;  // an input, and a mask for it
}

/// With as many taps in registers as is usual, and with fewer if that makes room for more columns.
std::vector<Choice> patches(const Convolution& conv, const Target& target, int64_t lines) {
  std::vector<Choice> choices;
  for (const int64_t taps : {target.vector_registers / 4 + 3, target.vector_registers / 4 + 1, 3}) {
    Choice choice{.lines = lines, .tile = 0, .taps = balanced_size(conv.window[dim::width].kernel, taps)};
    const int64_t room = (target.vector_registers - registers(conv, choice)) / lines;
    if (room < 2) continue;
    choice.tile = balanced_size(conv.y.extents[dim::width], std::min<int64_t>(room, 14 / lines));
    if (choices.empty() || choice.tile > choices.back().tile) choices.push_back(choice);
  }
  return choices;
}

class Model : Depthwise {
 public:
  explicit Model(const Depthwise& plan) : Depthwise(plan) {}

  double cycles() const {
    return volume(conv_.y.extents) / volume(box_) * grid_.largest_share() * box_cycles() +
           Panels::cycles(conv_, target_, shape_);
  }

 private:
  double box_cycles() const {
    const int bytes = conv_.element_bytes();
    const Axis &down = conv_.window[dim::height], &across = conv_.window[dim::width];
    const double in_strip = real(ceil_divide(box_[dim::width], choice_.tile));
    const double strips = real(ceil_divide(box_[dim::height], choice_.lines));
    const double patches = real(box_[dim::depth] * ceil_divide(box_[dim::channel], type_.lanes)) * strips * in_strip;

    // Of the mean patch. With fewer than eight sums, their latency sets the pace.
    const double columns = real(box_[dim::width]) / in_strip, lines = real(box_[dim::height]) / strips;
    const auto inputs = [](const Axis& axis, double outputs, int64_t taps) {
      return std::min(outputs * real(taps), (outputs - 1) * real(axis.stride) + real((taps - 1) * axis.dilation + 1));
    };
    const int64_t taps = std::min(choice_.taps, across.kernel);
    const double rows = inputs(down, lines, down.kernel) * real(conv_.window[dim::depth].kernel);
    const double loads = rows * inputs(across, columns, taps) * real(across.kernel) / real(taps);
    const double products =
        std::max(lines * columns, 8.0) * real(conv_.taps()) * (choice_.staged ? 1 : conv_.density());

    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    const double x_bytes = Stager::bytes(conv_, box_), y_bytes = volume(box_) * bytes;
    const double strip_bytes =
        (x_bytes / real(conv_.reach(box_)[dim::height]) * rows + y_bytes / strips) / real(box_[dim::depth]) +
        real(conv_.taps() * box_[dim::channel]) * bytes;
    // The pixels that a patch reads in place may compete for a few sets of the nearest cache.
    const double sets = choice_.staged ? 1 : usable_sets(target_, conv_.x.strides[dim::width] * bytes);
    const bool is_crowded =
        rows * inputs(across, columns, across.kernel) > sets * real(target_.l1_bytes / cache_line_bytes);
    const double streams = conv_.x.step(dim::channel) == 1 ? 0 : real(box_[dim::channel]);
    // Only a box with all channels fetches ahead. The others wait for each of their short runs.
    const bool waits = is_far(conv_, target_) && has_packed_pixels(conv_.x) && box_[dim::channel] < conv_.groups;
    const BoxCycles parts{.computing = patches * (step_cycles(products, loads + lines * real(conv_.taps())) +
                                                  1.2 * rows + tile_cycles + (is_crowded ? 0.7 * loads : 0)),
                          .fetching = 1.3 * fetch_cycles(target_, patches * loads * type_.lanes * bytes, strip_bytes),
                          .staging = choice_.staged ? Stager::cycles(conv_, target_, dim::channel, box_) +
                                                          fetch_cycles(target_, x_bytes, x_bytes + 2 * y_bytes)
                                                    : 0,
                          .reading = (waits ? 2.5 : 0.29) * (1 + 0.1 * streams) *
                                     fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(box_), all_bytes),
                          .finishing = Output::cycles(conv_, target_, type_, dim::channel, box_),
                          .writing = write_box_cycles(conv_, target_, box_, all_bytes)};
    return parts.total(Output::is_buffered(conv_, dim::channel));
  }
};

}  // namespace

std::vector<Choice> Depthwise::propose(const Convolution& conv, const Target& target) {
  if (!applies(conv)) return {};
  const int64_t lanes = vector_for(target, conv.scalar, conv.groups).lanes;
  const int64_t all_vectors = ceil_divide(conv.groups, lanes);
  const bool is_native = conv.x.step(dim::channel) == 1;
  const int64_t in_line = cache_line_bytes / target.vector_bytes;
  std::vector<Choice> choices;
  for (int64_t lines = 1; lines <= std::min<int64_t>(conv.y.extents[dim::height], 2); ++lines) {
    for (Choice choice : patches(conv, target, lines)) {
      for (const int64_t vectors : is_native ? std::vector{all_vectors, 8 * in_line, 4 * in_line, 2 * in_line}
                                             : std::vector<int64_t>{all_vectors, in_line, 1}) {
        choice.vectors = std::min(balanced_size(all_vectors, vectors, std::min(vectors, in_line)), all_vectors);
        const int64_t sharing = ceil_divide(all_vectors, choice.vectors) % target.threads == 0 ? 1 : target.threads;
        for (const Pixels& box : pixel_boxes(conv, {1, lines, 4 * choice.tile}, 3, 1 << 16, sharing)) {
          choice.box = box;
          const bool stays_near =
              Stager::bytes(conv, box_extents(conv, choice.vectors * lanes, box)) <= real(target.l2_bytes) ||
              box.rows <= lines;
          for (choice.staged = is_native ? 0 : 1; choice.staged < (stays_near ? 2 : 1); ++choice.staged)
            choices.push_back(choice);
        }
      }
    }
  }
  return choices;
}

Estimate Depthwise::estimate() const {
  if (!applies(conv_)) return decline("each group must have one channel and one filter");
  if (registers(conv_, choice_) > target_.vector_registers) return decline("the patch does not fit the registers");
  if (!conv_.is_accurate(conv_.taps())) return decline("a sum is too long to be accurate");
  if (choice_.lines > 1 && conv_.window[dim::height].kernel > 7) return decline("the kernel is too tall to unroll");
  if (!choice_.staged && conv_.x.step(dim::channel) != 1) return decline("this input has to be staged");
  if (const char* objection = choice_.staged ? Stager::objection(conv_, box_) : nullptr) return decline(objection);
  return {Model(*this).cycles()};
}

}  // namespace cj::conv
