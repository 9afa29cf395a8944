#pragma once

#include <fmt/format.h>

#include <cstring>

#include "compiler/target.h"
#include "templates/conv/convolution.h"
#include "templates/schedule.h"
#include "templates/tensor.h"

namespace cj::conv {

/// The program that a variant writes, and the tensors that it works on.
struct Site {
  Builder& builder;
  const Target& target;
  const Convolution& conv;
  Tensor x, w, y;
  std::optional<Tensor> bias, residual;
  int packed_argument;

  /// Room for the filter as the variant wants it: in `packed` if it is constant, else in scratch.
  /// `arrangement` holds all that decides its bytes, other than the filter itself.
  Address filter_memory(int64_t elements, std::string_view arrangement) const {
    if (!conv.is_filter_constant) return builder.scratch("filter", conv.scalar, elements);
    return builder.allocate(
        packed_argument, "packed", conv.scalar, elements,
        fmt::format("{} of {} groups, {} by {} from {}", arrangement, conv.groups, fmt::join(conv.w.extents, "x"),
                    fmt::join(conv.w.strides, "x"), w.base.offset.constant()));
  }
  ir::Phase filter_phase() const { return conv.is_filter_constant ? ir::Phase::prepare : ir::Phase::run; }
};

/// One algorithm. It may use as many tasks as the target has threads.
struct Variant {
  std::string_view name;
  std::span<const Knob> knobs;
  std::vector<Settings> (*propose)(const Convolution&, const Target&);
  /// Declines any settings that `build` cannot follow, since users may write schedules too.
  Estimate (*estimate)(const Convolution&, const Target&, const Settings&);
  void (*build)(const Site&, const Settings&);
};

/// Makes a variant of a class whose `Choice` has one integer for each of its `knobs`.
template <class Plan>
constexpr Variant variant_of(std::string_view name) {
  using Choice = typename Plan::Choice;
  static_assert(sizeof(Choice) == Plan::knobs.size() * sizeof(int64_t) && Plan::knobs.size() < max_knobs);
  constexpr auto propose = [](const Convolution& conv, const Target& target) {
    std::vector<Settings> all;
    for (const Choice& choice : Plan::propose(conv, target))
      std::memcpy(all.emplace_back().data(), &choice, sizeof choice);
    return all;
  };
  constexpr auto estimate = [](const Convolution& conv, const Target& target, const Settings& settings) {
    return Plan(conv, target, leading<Choice>(settings)).estimate();
  };
  constexpr auto build = [](const Site& site, const Settings& settings) {
    Plan(site.conv, site.target, leading<Choice>(settings)).build(site);
  };
  return {name, Plan::knobs, propose, estimate, build};
}

extern const Variant plain, direct, planar, depthwise, winograd;

}  // namespace cj::conv
