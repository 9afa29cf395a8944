// x with few channels, under a kernel that spans a whole axis. Along that axis each tap gives one position, so the taps
// can take the place of the channels, which fills the vectors. The channels are then computed one after another.
#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

constexpr int64_t most_channels = 7;  // each has code of its own

/// The last such axis. One that is too short would be folded again.
std::optional<int> spanned_axis(const Convolution& conv) {
  for (int d = rank - 1; d >= first_axis; --d) {
    const Axis& axis = conv.window[d];
    if (axis.kernel > most_channels && axis.kernel == axis.input && axis.dilation == 1 && !axis.is_padded()) return d;
  }
  return std::nullopt;
}

const char* objection(const Convolution& conv, const Target& target) {
  if (target.is_gpu() || !conv.workload(target).is_ordinary || volume(conv.x.extents) == 0)
    return "it needs a CPU, and sizes that are neither empty nor enormous";
  if (conv.groups > 1 || conv.filter_density < 1 || conv.channels() > most_channels)
    return "it needs one group, a dense filter, and at most 7 channels";
  const auto is_blocked = [](const Layout& layout) { return layout.block > 1; };
  return is_blocked(conv.x) || is_blocked(conv.w) || std::ranges::any_of(conv.epilogue.operands, is_blocked)
             ? "it takes no blocked channels"
             : nullptr;
}

}  // namespace

Plans fold_axis(const Convolution& conv, const Target& target, const Query& query) {
  const std::optional<int> d = spanned_axis(conv);
  if (query.declines(d ? objection(conv, target) : "it needs a kernel of at least 8 taps that spans an axis") || !d)
    return {};
  Convolution one = conv;
  const auto fold = [&](Layout& layout) {
    layout.extents[dim::channel] = std::exchange(layout.extents[*d], 1);
    layout.strides[dim::channel] = layout.strides[*d];
  };
  fold(one.x);
  fold(one.w);
  std::ranges::for_each(one.epilogue.operands, fold);
  one.window[*d] = {};
  Plans inner = solve(one, target, query);
  for (Plan& plan : inner) plan.repeats = real(conv.channels());
  return wrap<Memory>("folded", {}, std::move(inner), [conv](const Memory& memory, const Plan::Write& write_one) {
    for (int64_t channel = 0; channel < conv.channels(); ++channel)
      write_one(memory.from(conv, {0, channel}, {0, channel}, {}));
  });
}

}  // namespace cj::conv
