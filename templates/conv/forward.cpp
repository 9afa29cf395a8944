#include "templates/conv/forward.h"

#include "templates/conv/winograd/screen.h"

namespace cj::conv {

namespace {

Menu menu_for(const Convolution& conv, const Target& target) {
  if (conv.channels() == 0) return {conv, {&fill}};
  if (target.is_gpu()) return {conv, {&plain, &threaded::direct, &threaded::gemm}};
  if (conv.filter_density < 1) return {conv, {&plain, &pruned}};
  return {conv, {&plain, &direct, &planar, &depthwise, &winograd}};
}

}  // namespace

std::vector<Candidate> forward_candidates(const Convolution& conv, const Target& target, size_t limit) {
  return menu_for(simplified(conv, target), target).candidates(target, limit);
}

void write_forward(const Site& site, std::string_view schedule) {
  const Convolution simple = simplified(site.conv, site.target);
  menu_for(simple, site.target).build(with_screened_filter(site, schedule).for_same_memory(simple), schedule);
}

}  // namespace cj::conv
