#include "templates/plan/cost.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "templates/plan/tiling.h"

namespace cj {
namespace {

// In each cycle.
constexpr double multipliers = 2, load_ports = 2, issue_width = 4;
constexpr double multiply_latency = 4;

double issue_cycles(double arithmetic, double loads, double stores) {
  return std::max({arithmetic / multipliers, loads / load_ports, stores, (arithmetic + loads + stores) / issue_width});
}

}  // namespace

double Cost::overlapped(const Sides& sides) {
  const auto [a, b, c] = sides;
  return b + c == 0 ? a : std::cbrt(a * a * a + b * b * b + c * c * c);
}

double Cost::cycles() const {
  double total = 0;
  for (const Step& step : steps) total += overlapped(step.cycles);
  return total;
}

void Cost::include(const Cost& part, double repeats) {
  for (const auto& [amount, prices, side, step] : part.counts)
    counts.push_back({amount * repeats, prices, side, static_cast<std::uint16_t>(step + steps.size())});
  for (const auto& [name, cycles] : part.steps)
    steps.push_back({nullptr, {cycles[0] * repeats, cycles[1] * repeats, cycles[2] * repeats}});
}

Tally::Tally(Cost& cost, const Target& target) : cost_(&cost), target_(&target), machine_(&machine_of(target)) {
  cost.steps.assign(1, {"compute"});
  cost.counts.clear();
}

Tally Tally::step(const char* name) const {
  Tally next = *this;
  next.unit_.step = static_cast<std::uint16_t>(cost_->steps.size());
  next.unit_.side = 0;
  cost_->steps.push_back({name});
  return next;
}

Tally Tally::meanwhile() const {
  Tally next = *this;
  ++next.unit_.side;
  return next;
}

Tally Tally::times(double repeats) const {
  Tally scaled = *this;
  scaled.unit_.amount *= repeats;
  return scaled;
}

Tally Tally::times(Price factor) const {
  Tally scaled = *this;
  if (unit_.prices.back() != Price::cycle) fail(Fault::internal, "a count has too many prices");
  *std::ranges::find(scaled.unit_.prices, Price::cycle) = factor;
  return scaled;
}

void Tally::add(Price price, double amount) const {
  if (amount == 0 || unit_.amount == 0) return;
  const Cost::Count count = times(price).times(amount).unit_;
  cost_->steps[count.step].cycles.at(count.side) += count.cycles(*machine_);
  if (cost_->keeps_counts) cost_->counts.push_back(count);
}

void Tally::issue(double arithmetic, double loads, double stores) const {
  add(Price::arithmetic, arithmetic);
  add(Price::port_stall, issue_cycles(arithmetic, loads, stores) - arithmetic / multipliers);
}

void Tally::products(double products, double loads, double chain) const {
  issue(products, loads);
  const double waiting = std::max((*this)[Price::latency], multiply_latency * chain);
  add(Price::latency_stall, std::max(waiting - issue_cycles(products, loads, 0), 0.0));
  add(Price::tile_load, loads);
}

void Tally::contraction(int64_t rows, int64_t tile_rows, int64_t vectors, int64_t tile_vectors, bool is_light) const {
  const double tiles = real(ceil_divide(rows, tile_rows)), mean_rows = real(rows) / tiles;
  for (const auto& [panels, width] : {std::pair{vectors / tile_vectors, tile_vectors}, {1, vectors % tile_vectors}}) {
    const Tally step = times(width > 0 ? tiles * real(panels) : 0);
    const double sums = mean_rows * real(width), loads = mean_rows + real(width);
    is_light ? step.issue(sums, loads) : step.products(sums, loads);
  }
}

double Tally::miss_ratio(double footprint, double capacity) const {
  return std::clamp((footprint / capacity - (*this)[Price::miss_onset]) / (*this)[Price::miss_spread], 0.0, 1.0);
}

void Tally::fetch(double bytes, double footprint, Price l2_line) const {
  const double lines = bytes / cache_line_bytes / target_->vector_passes;
  const double from_l2 = lines * miss_ratio(footprint, real(target_->l1_bytes)),
               from_l3 = lines * miss_ratio(footprint, real(target_->l2_bytes));
  add(l2_line, from_l2);
  add(Price::l3_line, from_l3);
  if (Tally core = *this; std::exchange(core.unit_.side, 0) > 0) {
    core.add(Price::unhidden_l2_line, from_l2);
    core.add(Price::unhidden_l3_line, from_l3);
  }
  add(Price::memory_line,
      lines * miss_ratio(footprint * (target_->threads > 1 ? 2 : 1), (*this)[Price::l3_mib] * 0x1p20));
}

void Tally::fetch(const Layout& layout, Extents box, int element_bytes, double footprint) const {
  for (int d = 0; d < rank; ++d) box[d] = std::min(box[d], layout.extents[d]);
  const double bytes = touched_bytes(layout, box, element_bytes), run = run_bytes(layout, box, element_bytes);
  in_runs(layout, box, element_bytes).fetch(bytes, footprint);
  const int64_t plane_bytes = layout.step(dim::channel) * element_bytes;
  if (real(plane_bytes) <= run) return;
  const Tally each_run = times(bytes / std::max<double>(run, cache_line_bytes));
  if (real(box[dim::channel]) > usable_lines(*target_, plane_bytes)) each_run.add(Price::conflicting_run);
  each_run.times(Price::run_translation).translate(box[dim::channel], plane_bytes);
}

Tally Tally::in_runs(const Layout& layout, const Extents& box, int element_bytes) const {
  const double run = std::max<double>(run_bytes(layout, box, element_bytes), 2 * cache_line_bytes);
  return times(1 + (*this)[Price::run_startup_bytes] / run);
}

void Tally::overflow(double bytes) const {
  add(Price::l3_line, bytes / cache_line_bytes / target_->vector_passes *
                          miss_ratio((*this)[Price::overflow_share] * bytes, real(target_->l2_bytes)));
}

void Tally::translate(int64_t count, int64_t stride_bytes) const {
  const double pages = real(count) * std::min(real(stride_bytes) / page_bytes, 1.0);
  add(Price::tlb_miss, miss_ratio(pages, (*this)[Price::tlb_pages]));
}

Cost cost_of(const Target& target, const std::function<void(const Tally&)>& count) {
  Cost cost;
  count(Tally(cost, target));
  return cost;
}

int64_t max_tile_rows(const Target& target, int64_t vectors) { return (target.vector_registers - 1) / vectors - 1; }

std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t rows, int64_t vectors) {
  std::tuple<double, int64_t, int64_t> best{INFINITY, 1, 1};
  Cost cost{.keeps_counts = false};
  for (int64_t width = 1; width <= std::min<int64_t>(vectors, target.vector_registers / 8 + 1); ++width) {
    const int64_t height = balanced_size(rows, std::min<int64_t>(max_tile_rows(target, width), 14));
    Tally(cost, Target()).contraction(rows, height, vectors, width);
    best = std::min(best, {cost.cycles(), height, width});
  }
  return {std::get<1>(best), std::get<2>(best)};
}

double run_bytes(const Layout& layout, const Extents& box, int element_bytes) {
  Extents rest = box;
  double run = 1;  // in elements, with any gaps that are shorter than a line
  for (int d = layout.fastest(rest); rest[d] > 1; d = layout.fastest(rest)) {
    if ((real(layout.step(d)) - run) * element_bytes >= cache_line_bytes) break;
    run += real(rest[d] - 1) * real(layout.step(d));
    rest[d] = 1;
  }
  return run * element_bytes;
}

double touched_bytes(const Layout& layout, const Extents& box, int element_bytes) {
  const double run = run_bytes(layout, box, element_bytes);
  double runs = 1;
  for (int d = 0; d < rank; ++d) {
    if (real(layout.step(d)) * element_bytes >= run) runs *= real(box[d]);
  }
  const bool is_aligned = std::fmod(run, cache_line_bytes) == 0;
  return runs * (is_aligned ? run : run + cache_line_bytes - element_bytes);
}

double usable_sets(const Target& target, int64_t stride_bytes) {
  const int64_t way_bytes = target.l1_bytes / target.l1_ways;
  return stride_bytes == 0 ? 1 : std::min(1.0, cache_line_bytes / real(std::gcd(stride_bytes, way_bytes)));
}

}  // namespace cj
