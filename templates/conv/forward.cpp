#include "templates/conv/forward.h"

#include <algorithm>
#include <cmath>

#include "templates/conv/variant.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

constexpr std::array variants{&plain, &direct, &planar, &depthwise, &winograd};
constexpr double fork_cycles = 5000;  // to start and join the tasks of a stage

/// Every schedule ends with its number of tasks.
std::vector<Knob> knobs_of(const Variant& variant) {
  std::vector<Knob> knobs(variant.knobs.begin(), variant.knobs.end());
  knobs.push_back({"tasks"});
  return knobs;
}

Target with_threads(Target target, int64_t threads) {
  target.threads = threads;
  return target;
}

/// The plain nest takes the rest, so that the others need not guard their arithmetic on sizes.
bool is_ordinary(const Convolution& conv) {
  constexpr int64_t longest_window = 1 << 20;
  constexpr double most_bytes = 0x1p44;
  const auto is_short = [](const Axis& axis) {
    return std::max({axis.reach(1), axis.stride, axis.widest_pad()}) <= longest_window;
  };
  return conv.pixels() > 0 && std::ranges::all_of(conv.window, is_short) && conv.bytes() <= most_bytes &&
         volume(conv.reach(conv.y.extents)) * real(conv.channels()) <= 0x1p56;
}

Estimate estimate(const Variant& variant, const Convolution& conv, const Target& target, const Settings& settings) {
  const int64_t tasks = settings[variant.knobs.size()];
  if (tasks > target.threads) return decline("it has more tasks than there are threads");
  if (&variant != &plain && !is_ordinary(conv)) return decline("only the plain variant takes empty or enormous sizes");
  Estimate result = variant.estimate(conv, with_threads(target, tasks), settings);
  if (tasks > 1) result.cycles += fork_cycles * (conv.is_filter_constant ? 1 : 2);
  return result;
}

std::vector<int64_t> task_counts(const Convolution& conv, const Target& target) {
  const double least_cycles = conv.products() * conv.element_bytes() / (2 * target.vector_bytes) + conv.bytes() / 16;
  const double affordable = least_cycles / fork_cycles;
  const auto most = static_cast<int64_t>(std::min(std::max(affordable, 2.0), real(target.threads)));
  if (most > 1 && affordable < 8) return {1, most};
  return {most};
}

Site site_for(Builder& builder, const Target& target, const Convolution& conv, const std::vector<Argument>& arguments) {
  const auto number_of = [&](std::string_view name) {
    return static_cast<int>(std::ranges::find(arguments, name, &Argument::name) - arguments.begin());
  };
  const auto tensor = [&](std::string_view name, const Layout& layout) {
    const Argument& argument = arguments[number_of(name)];
    const bool is_output = argument.role == Role::output;
    return Tensor{&builder,
                  builder.argument(number_of(name), argument.name, conv.scalar, argument.layout.span(), is_output),
                  layout};
  };
  Site site{builder,
            target,
            conv,
            tensor("x", conv.x),
            tensor("w", conv.w),
            tensor("y", conv.y),
            {},
            {},
            number_of("packed")};
  if (conv.has_bias) site.bias = tensor("bias", {conv.y.extents, {0, 1, 0, 0, 0}});
  if (conv.residual) site.residual = tensor("residual", *conv.residual);
  return site;
}

void clear_spare_lanes(const Site& site) {
  const Layout& y = site.conv.y;
  const int64_t channels = y.extents[dim::channel];
  if (channels % y.block == 0) return;
  site.builder.stage("spare_lanes", ir::Phase::run, 1, [&](const Index&) {
    clear_box(site.target, site.conv.scalar, site.y,
              Box(y.extents).with(dim::channel, {channels, y.block - channels % y.block}));
  });
}

}  // namespace

std::vector<Candidate> forward_candidates(const Convolution& conv, const Target& target, size_t limit) {
  struct Ranked {
    double cycles;
    size_t variant;
    Settings settings;
    auto operator<=>(const Ranked&) const = default;
  };
  const Convolution simple = simplified(conv);
  std::vector<Ranked> ranking;
  for (const int64_t tasks : task_counts(simple, target)) {
    for (size_t number = 0; number < (is_ordinary(simple) ? variants.size() : 1); ++number) {
      const Variant& variant = *variants[number];
      for (Settings& settings : variant.propose(simple, with_threads(target, tasks))) {
        settings[variant.knobs.size()] = tasks;
        const Estimate expected = estimate(variant, simple, target, settings);
        if (!expected.objection) ranking.push_back({expected.cycles, number, settings});
      }
    }
  }
  std::sort(ranking.begin(), ranking.end());
  ranking.erase(std::unique(ranking.begin(), ranking.end()), ranking.end());

  std::vector<Candidate> best;
  for (const auto& [cycles, number, settings] : std::span(ranking).first(std::min(limit, ranking.size()))) {
    best.push_back({spell_schedule(variants[number]->name, knobs_of(*variants[number]), settings), cycles});
  }
  return best;
}

ir::Program build_forward(const Convolution& conv, const std::vector<Argument>& arguments, std::string_view schedule,
                          const Target& target) {
  std::array<std::string_view, variants.size()> names;
  std::ranges::transform(variants, names.begin(), &Variant::name);
  const Variant& variant = *variants[parse_variant(schedule, names)];
  const Settings settings = parse_settings(schedule, knobs_of(variant));
  const Convolution simple = simplified(conv);
  if (const char* objection = estimate(variant, simple, target, settings).objection) {
    fail(Fault::invalid, "it does not suit this problem: {}", objection);
  }

  Builder builder(static_cast<int>(arguments.size()) - 1);
  if (simple.pixels() > 0) {
    const Target shared = with_threads(target, settings[variant.knobs.size()]);
    const Site site = site_for(builder, shared, simple, arguments);
    variant.build(site, settings);
    clear_spare_lanes(site);
  }
  return std::move(builder).finish();
}

}  // namespace cj::conv
