// Windows that lie mostly in the padding, as they do when the dilation nears the size of the map. The result is cut
// into regions, each a smaller convolution of only those taps and outputs that meet the input. So no padding is staged.
#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

constexpr size_t most_segments = 5, most_regions = 27;  // each has code of its own

struct Segment {
  ir::Range outputs, taps;
  bool operator==(const Segment&) const = default;
};
using Segments = std::vector<Segment>;

int64_t size_of(ir::Range range) { return range.max - range.min + 1; }
Segment whole(const Axis& axis) { return {{0, axis.output - 1}, {0, axis.kernel - 1}}; }

/// The indices i below `count` for which start + i * step lies in the input.
ir::Range inside(const Axis& axis, int64_t start, int64_t step, int64_t count) {
  return ir::intersect({ceil_divide(-start, step), floor_divide(axis.input - 1 - start, step)}, {0, count - 1});
}
ir::Range taps_of(const Axis& axis, int64_t output) {
  return inside(axis, output * axis.stride - axis.pad, axis.dilation, axis.kernel);
}
ir::Range outputs_of(const Axis& axis, int64_t tap) {
  return inside(axis, tap * axis.dilation - axis.pad, axis.stride, axis.output);
}

/// The runs of outputs that have the same taps, or for w of taps that have the same outputs. None if there are many.
Segments unpadded(const Axis& axis, Result result) {
  Segments segments;
  const int64_t count = result == Result::y ? axis.output : axis.kernel;
  const auto partners = [&](int64_t i) {
    const ir::Range range = result == Result::y ? taps_of(axis, i) : outputs_of(axis, i);
    return range.empty() ? ir::Range{0, -1} : range;
  };
  for (int64_t first = 0, last = 0; first < count; first = ++last) {
    if (segments.size() == most_segments) return {};
    const ir::Range own = partners(first);
    // A run ends where its first partner leaves the input, or where the one before that enters it.
    const auto edge = [&](int64_t i) { return result == Result::y ? outputs_of(axis, i) : taps_of(axis, i); };
    if (!own.empty())
      last = std::min(edge(own.max).max, own.min > 0 ? std::max(edge(own.min - 1).min - 1, first) : count);
    while (last + 1 < count && partners(last + 1) == own) ++last;
    segments.push_back(result == Result::y ? Segment{{first, last}, own} : Segment{own, {first, last}});
  }
  return segments;
}

/// Leaves out the taps at either end that never meet the input.
Segments cropped(const Axis& axis, Result result) {
  const Segment all = whole(axis);
  const ir::Range taps = ir::intersect(all.taps, {ceil_divide(axis.pad - all.outputs.max * axis.stride, axis.dilation),
                                                  floor_divide(axis.input - 1 + axis.pad, axis.dilation)});
  if (taps.empty()) return {all};
  Segments segments{{all.outputs, taps}};
  for (const ir::Range rest : {ir::Range{0, taps.min - 1}, {taps.max + 1, all.taps.max}}) {
    if (result == Result::w && !rest.empty()) segments.push_back({{0, -1}, rest});
  }
  return segments;
}

struct Region {
  Convolution conv;
  Extents x{}, w{}, y{};  // where its tensors start
  bool has_products = true;

  Region narrowed(int d, const Segment& segment) const {
    Region part = *this;
    Axis& axis = part.conv.window[d];
    if (segment == whole(axis)) return part;
    const auto& [outputs, taps] = segment;
    if (!outputs.empty()) slice_outputs(part.conv, d, 1, size_of(outputs));
    if (!taps.empty()) slice(part.conv.w, d, 1, size_of(taps));
    part.y[d] = outputs.min;
    part.w[d] = conv.is_flipped && !taps.empty() ? axis.kernel - 1 - taps.max : taps.min;
    part.has_products = !outputs.empty() && !taps.empty();
    if (!part.has_products) return part;
    const int64_t start = outputs.min * axis.stride + taps.min * axis.dilation - axis.pad;
    part.x[d] = std::max<int64_t>(start, 0);
    axis.is_causal = conv.may_be_causal(d);
    axis.pad = part.x[d] - start;
    axis.output = size_of(outputs);
    axis.kernel = size_of(taps);
    if (axis.kernel == 1) axis.dilation = 1;
    axis.input = std::min(axis.input - part.x[d], axis.reach(axis.output) - axis.pad);
    slice(part.conv.x, d, 1, axis.input);
    return part;
  }

  /// A region without products is a fill, which takes its result for y.
  Convolution problem() const {
    if (has_products) return conv;
    Convolution fill = conv;
    fill.y = conv.result_layout();
    fill.result = Result::y;
    drop_products(fill);
    return fill;
  }
};

std::vector<Region> regions_of(const Convolution& conv, bool only_crops) {
  std::vector<Region> regions{{conv}};
  for (int d = first_axis; d < rank; ++d) {
    const Axis& axis = conv.window[d];
    const bool is_wasteful = axis.density() < 0.8 || (axis.dilation > 4 && axis.is_padded());
    Segments segments = is_wasteful && !only_crops ? unpadded(axis, conv.result) : Segments();
    if (segments.empty()) segments = cropped(axis, conv.result);
    std::vector<Region> finer;
    for (const Region& region : regions) {
      if (!region.has_products) {
        finer.push_back(region);
        continue;
      }
      for (const Segment& segment : segments) finer.push_back(region.narrowed(d, segment));
    }
    regions = std::move(finer);
  }
  return regions.size() > most_regions && !only_crops ? regions_of(conv, true) : regions;
}

}  // namespace

Plans split_regions(const Convolution& conv, const Target& target, const Query& query) {
  const bool suits = !target.is_gpu() && conv.workload(target).is_ordinary && conv.channels() > 0 &&
                     conv.filter_density == 1 && std::ranges::any_of(conv.window, &Axis::is_padded) &&
                     std::ranges::none_of(conv.window, &Axis::has_filler);
  const std::vector<Region> regions = suits ? regions_of(conv, false) : std::vector<Region>();
  const bool cuts = regions.size() > 1 || (regions.size() == 1 && regions[0].problem() != conv);
  if (query.declines(cuts ? nullptr : "it needs a CPU, a dense filter, and windows that lie far in the padding"))
    return {};

  Subproblems all;
  for (const Region& region : regions) all.add(region.problem());
  std::vector<Plans> parts;
  for (const Query& part : query.for_group(all.kinds.size())) {
    const size_t kind = parts.size();
    for (Plan& plan : parts.emplace_back(solve(all.kinds[kind], target, part))) plan.repeats = all.counts[kind];
  }
  return as_group(
      compose<Memory>("regions", {}, parts, [=](const Memory& memory, const std::vector<Plan::Write>& writers) {
        const auto point = [](const Extents& first) { return Point{first[0], first[1], first[2], first[3], first[4]}; };
        for (size_t i = 0; const Region& region : regions) {
          Memory own = memory.from(conv, point(region.x), point(region.w), point(region.y));
          if (!region.has_products && conv.result == Result::w) own.y = own.w;
          writers[all.kind_of[i++]](own);
        }
      }));
}

}  // namespace cj::conv
