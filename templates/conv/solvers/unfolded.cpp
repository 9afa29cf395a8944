#include "templates/conv/solvers/unfolded.h"

namespace cj::conv {
namespace {

/// The steps of a filter's channels and taps when they are joined in the order of memory, and the stride of that run.
std::optional<std::pair<Extents, int64_t>> joined(const Layout& w) {
  Order order = channels_first;
  std::ranges::sort(order, {}, [&](int d) { return w.strides[d]; });
  Extents steps{};
  int64_t stride = 0, run = 1;
  for (const int d : order) {
    if (d == dim::batch || w.extents[d] == 1) continue;
    if (run == 1) stride = w.strides[d];
    if (w.strides[d] != stride * run) return std::nullopt;
    steps[d] = std::exchange(run, run * w.extents[d]);
  }
  return std::pair{steps, stride};
}

}  // namespace

const char* Unfolded::objection(const Convolution& conv, const Target& target) {
  constexpr double most_growth = 16;
  if (!conv.workload(target).is_ordinary || volume(conv.x.extents) == 0)
    return "it needs sizes that are neither empty nor enormous";
  if (conv.taps() == 1 || conv.filter_density < 1 || conv.is_flipped || !joined(conv.w))
    return "it needs several taps, and dense filters without gaps";
  return conv.products() / real(conv.filters()) * conv.stored_bytes() > most_growth * conv.bytes()
             ? "its windows would take too much memory"
             : nullptr;
}

Unfolded::Unfolded(const Convolution& conv, const Order& order) : product(conv), error_gain(conv.error_gain()) {
  int64_t stride = 0;
  std::tie(steps, stride) = joined(conv.w).value_or(std::pair{Extents{}, 0});
  Extents windows = conv.y.extents;
  windows[dim::channel] = conv.x.extents[dim::channel] * conv.taps();
  product.window = pointwise_window(windows);
  product.x = dense_layout(windows, order);
  product.w = {{conv.w.extents[dim::batch], conv.channels() * conv.taps(), 1, 1, 1},
               {conv.w.strides[dim::batch], stride}};
}

Convolution Unfolded::gradient() const {
  Convolution plain = product;
  plain.epilogue = {};
  plain.later_error_gain = error_gain;
  return transposed(plain);
}

}  // namespace cj::conv
