// x under a kernel that spans a whole axis. Along that axis each tap gives one position, so the taps can count as
// channels, which fills the vectors. If they are not one run of memory with the real channels, those are computed one
// after another.
#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

constexpr int64_t most_copies = 7;  // each has code of its own

struct Fold {
  int axis;
  int inner;       // the dimension whose stride the new channels have
  int64_t copies;  // of the folded problem
};

/// Whether `outer` goes on where `inner` ends, in every tensor that has both.
bool continues(const Convolution& conv, int outer, int inner) {
  const auto holds = [&](const Layout& layout) {
    return layout.strides[outer] == layout.strides[inner] * layout.extents[inner];
  };
  return holds(conv.x) && holds(conv.w) && std::ranges::all_of(conv.epilogue.operands, holds);
}

std::optional<Fold> fold_of(const Convolution& conv) {
  std::optional<Fold> apart;
  for (int d = rank - 1; d >= first_axis; --d) {
    const Axis& axis = conv.window[d];
    if (axis.kernel == 1 || axis.kernel != axis.input || axis.dilation > 1 || axis.is_padded()) continue;
    if (conv.channels() == 1 || continues(conv, dim::channel, d)) return Fold{d, d, 1};
    if (continues(conv, d, dim::channel)) return Fold{d, dim::channel, 1};
    // An axis that is too short would be folded again.
    if (!apart && axis.kernel > most_copies && conv.channels() <= most_copies) apart = {d, d, conv.channels()};
  }
  return apart;
}

const char* objection(const Convolution& conv, const Target& target) {
  if (target.is_gpu() || !conv.workload(target).is_ordinary || volume(conv.x.extents) == 0)
    return "it needs a CPU, and sizes that are neither empty nor enormous";
  if (conv.groups > 1 || conv.filter_density < 1) return "it needs one group and a dense filter";
  const auto is_blocked = [](const Layout& layout) { return layout.block > 1; };
  if (is_blocked(conv.x) || is_blocked(conv.w) || std::ranges::any_of(conv.epilogue.operands, is_blocked))
    return "it takes no blocked channels";
  return fold_of(conv) ? nullptr
                       : "it needs a kernel that spans an axis, and at most 7 channels unless they adjoin that axis";
}

}  // namespace

Plans fold_axis(const Convolution& conv, const Target& target, const Query& query) {
  const std::optional<Fold> fold = query.declines(objection(conv, target)) ? std::nullopt : fold_of(conv);
  if (!fold) return {};
  Convolution one = conv;
  const auto apply = [&](Layout& layout) {
    layout.extents[dim::channel] = conv.channels() / fold->copies * std::exchange(layout.extents[fold->axis], 1);
    layout.strides[dim::channel] = layout.strides[fold->inner];
  };
  apply(one.x);
  apply(one.w);
  std::ranges::for_each(one.epilogue.operands, apply);
  one.window[fold->axis] = {};
  Plans inner = solve(one, target, query);
  for (Plan& plan : inner) plan.repeats = real(fold->copies);
  const auto write = [conv, copies = fold->copies](const Memory& memory, const Plan::Write& write_one) {
    for (int64_t channel = 0; channel < copies; ++channel) write_one(memory.from(conv, {0, channel}, {0, channel}, {}));
  };
  return wrap<Memory>("folded", {}, std::move(inner), write);
}

}  // namespace cj::conv
