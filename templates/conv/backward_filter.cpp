#include "templates/conv/backward_filter.h"

#include "templates/gpu/items.h"

namespace cj::conv {
namespace {

Menu menu_for(const Convolution& conv, const Target& target) {
  if (target.is_gpu()) return {conv, {&gradient::plain, &threaded::lanewise, &threaded::gemm}};
  return {conv, {&gradient::plain, &gradient::direct, &gradient::lanewise, &gradient::winograd}};
}

Convolution for_filter(const Convolution& conv, const Target& target) {
  Convolution simple = simplified(conv, target);
  simple.writes_filter = true;
  return simple;
}

/// A bias is the filter of a depthwise convolution of ones.
Convolution for_bias(const Convolution& conv, const Layout& source, const Target& target) {
  const int64_t channels = source.extents[dim::channel];
  Convolution sum{.stored = conv.stored,
                  .scalar = conv.scalar,
                  .groups = channels,
                  .x = {source.extents},
                  .w = {{channels, 1, 1, 1, 1}, {1}},
                  .y = source,
                  .accumulate = conv.accumulate};
  for (int d = first_axis; d < rank; ++d) sum.window[d] = {.input = source.extents[d], .output = source.extents[d]};
  return for_filter(sum, target);
}

}  // namespace

std::vector<Candidate> backward_filter_candidates(const Convolution& conv, const Layout* bias_source,
                                                  const Target& target, size_t limit) {
  std::vector<std::vector<Candidate>> parts{menu_for(for_filter(conv, target), target).candidates(target, limit)};
  if (bias_source) parts.push_back(menu_for(for_bias(conv, *bias_source, target), target).candidates(target, limit));
  return joined_candidates(parts);
}

void write_backward_filter(const Site& site, const std::optional<BiasGradient>& bias, std::string_view schedule) {
  const std::vector<std::string_view> parts = schedule_parts(schedule, bias ? 2 : 1);
  const Convolution filter = for_filter(site.conv, site.target);
  menu_for(filter, site.target).build(site.for_same_memory(filter), parts[0]);
  if (!bias) return;

  Builder& builder = site.builder;
  const Convolution sum = for_bias(site.conv, bias->source.layout, site.target);
  Site part = site.for_same_memory(sum);
  part.x.base = builder.scratch("one", sum.stored, 1);
  part.w.base = bias->sums.base;
  part.y.base = bias->source.base;
  const auto store_one = [&](const auto&) { builder.store(builder.constant({sum.scalar, 1}, 1), part.x.base); };
  site.target.is_gpu() ? gpu::for_each_vector(builder, "one", ir::Phase::run, {}, 1, store_one)
                       : builder.stage("one", ir::Phase::run, 1, store_one);
  menu_for(sum, site.target).build(part, parts[1]);
}

}  // namespace cj::conv
