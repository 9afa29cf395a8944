#include "tests/simulator/kernel.h"

#include <cuda.h>

#include <algorithm>
#include <utility>

namespace cj::simulator {
namespace {

Mask enabled(const Warp& warp, const Instruction& instruction) {
  if (instruction.predicate < 0) return all_lanes;
  Mask mask = 0;
  for (int lane = 0; lane < lanes; ++lane) mask |= (warp.slots[instruction.predicate][lane] & 1) << lane;
  return instruction.is_negated ? ~mask : mask;
}

void fill(Warp& warp, const Operand& operand, std::uint64_t bits) {
  warp.slots[operand.slot].fill(bits);
  if (operand.is_wide) warp.slots[operand.slot + 1].fill(bits >> 32);
}

}  // namespace

Kernel::Kernel(std::string_view text) : function_(parse_entry(text)) {
  for (const Instruction& instruction : function_.code) {
    const std::string& name = instruction.words[0];
    Step& step = steps_.emplace_back(Step{name == "bra"   ? Kind::branch
                                          : name == "ret" ? Kind::exit
                                          : name == "bar" ? Kind::barrier
                                                          : Kind::plain});
    if (name == "bar") expect_modifiers(instruction, {"sync"});
    if (step.kind != Kind::plain) continue;
    step.handler = matrix_handler(instruction);
    if (!step.handler) step.handler = warpgroup_handler(instruction);
    if (step.handler) step.kind = Kind::whole_warp;
    if (instruction.has("try_wait")) step.kind = Kind::wait;
    if (!step.handler) step.handler = bulk_handler(instruction);
    if (!step.handler) step.handler = access_handler(instruction);
    if (!step.handler) step.handler = arithmetic_handler(instruction);
    if (!step.handler) instruction.reject();
    if (name == "st" && instruction.has("shared")) grain_bytes_ = std::min(grain_bytes_, type_of(instruction).bits / 8);
  }
}

// The lanes that are furthest behind go first, so that paths which parted meet again.
bool Kernel::advance(Warp& warp, std::vector<Path>& paths, std::vector<Counters>& counts) const {
  const auto waits = [&](const Path& path) {
    return steps_.at(path.at).kind == Kind::barrier ||
           (steps_[path.at].kind == Kind::whole_warp && path.mask != all_lanes) ||
           (steps_[path.at].kind == Kind::wait && !has_waited(warp, function_.code[path.at], path.mask));
  };
  bool has_moved = false;
  const auto join = [&](const Path& path) {
    if (path.mask == 0) return;
    const auto place = std::ranges::lower_bound(paths, path.at, {}, &Path::at);
    place != paths.end() && place->at == path.at ? (void)(place->mask |= path.mask) : (void)paths.insert(place, path);
  };
  for (auto next = paths.begin(); (next = std::ranges::find_if_not(paths, waits)) != paths.end(); has_moved = true) {
    Path path = *next;
    next = paths.erase(next);
    const size_t meeting = next == paths.end() ? steps_.size() : next->at;
    for (bool goes_on = true; goes_on;) {
      const Instruction& instruction = function_.code[path.at];
      const Step& step = steps_[path.at];
      const Mask mask = path.mask & enabled(warp, instruction);
      ++(warp.counters = &counts[path.at])->instructions;
      try {
        if (step.handler && mask != 0) step.handler(warp, mask);
      } catch (const Fault& fault) {
        throw Fault(fault.code, std::string(fault.what()) + ", at " + instruction.text);
      }
      if (step.kind == Kind::branch) join({instruction.target, mask});
      path = {path.at + 1, step.handler ? path.mask : path.mask & ~mask};
      goes_on = step.handler && path.at < meeting && !waits(path);
    }
    join(path);
  }
  return has_moved;
}

void Kernel::run_block(std::vector<Warp>& warps, unsigned threads, std::vector<Counters>& counts) const {
  std::vector<std::vector<Path>> paths(warps.size());
  for (size_t i = 0; i < warps.size(); ++i)
    paths[i] = {{0, all_lanes >> (lanes - std::min<unsigned>(threads - warps[i].first_thread, lanes))}};
  for (;;) {
    for (bool moves = true; std::exchange(moves, false);) {
      for (size_t i = 0; i < warps.size(); ++i) moves |= advance(warps[i], paths[i], counts);
    }
    if (std::ranges::all_of(paths, &std::vector<Path>::empty)) return;
    const size_t barrier = paths[0].empty() ? 0 : paths[0][0].at;
    unsigned arrived = 0;
    for (std::vector<Path>& own : paths) {
      if (own.size() != 1 || own[0].at != barrier || steps_[barrier].kind != Kind::barrier) continue;
      arrived += std::popcount(own[0].mask);
      ++counts[own[0].at++].instructions;
    }
    if (arrived != threads)
      throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                  "only some of the threads reach a barrier or a matrix instruction, or an mbarrier never opens");
    warps[0].shared.pass_barrier();
  }
}

void Kernel::run(const Launch& launch, GlobalMemory& memory, Counters& totals) const {
  SharedMemory shared(launch.shared_bytes, grain_bytes_);
  std::vector<Warp> warps;
  for (unsigned first = 0; first < launch.threads; first += lanes) {
    Lanes<std::uint32_t> junk;
    junk.fill(0xffdeadff);
    Warp& warp = warps.emplace_back(Warp{memory, shared, first, std::vector(function_.slots, junk)});
    for (const auto& [bits, slot] : function_.constants) fill(warp, {slot, true}, bits);
    for (size_t i = 0; i < launch.parameters.size(); ++i) fill(warp, function_.parameters[i], launch.parameters[i]);
    for (unsigned lane = 0; lane < lanes; ++lane) warp.slots[function_.thread.slot][lane] = first + lane;
  }
  std::vector<Counters> counts(steps_.size());
  memory.start_launch();
  // Backward, since no order is promised.
  for (unsigned block = launch.blocks; block-- > 0;) {
    shared.clear();
    for (Warp& warp : warps) {
      fill(warp, function_.block, block);
      warp.copies.clear();
      warp.first_in_grid = block * launch.threads + warp.first_thread;
    }
    run_block(warps, launch.threads, counts);
  }
  add_up(counts, totals);
}

// The instructions that it leads to, and that lead back to it.
std::vector<bool> Kernel::loop_around(size_t instruction) const {
  std::array<std::multimap<size_t, size_t>, 2> edges;
  for (size_t at = 0; at < steps_.size(); ++at) {
    const auto link = [&](size_t to) {
      edges[0].emplace(at, to);
      edges[1].emplace(to, at);
    };
    const bool leaves = steps_[at].kind == Kind::branch || steps_[at].kind == Kind::exit;
    if (steps_[at].kind == Kind::branch) link(function_.code[at].target);
    if (at + 1 < steps_.size() && (!leaves || function_.code[at].predicate >= 0)) link(at + 1);
  }
  std::vector<bool> within(steps_.size(), true);
  for (const auto& direction : edges) {
    std::vector<bool> reached(steps_.size());
    for (std::vector<size_t> open{instruction}; !open.empty();) {
      auto [edge, end] = direction.equal_range(open.back());
      for (open.pop_back(); edge != end; ++edge) {
        if (within[edge->second] && !reached[edge->second]) open.push_back(edge->second);
        reached[edge->second] = within[edge->second];
      }
    }
    within = reached;
  }
  return within;
}

void Kernel::add_up(const std::vector<Counters>& counts, Counters& totals) const {
  const auto is = [&](size_t at, std::string_view name) { return function_.code[at].words[0] == name; };
  const auto multiplies = [&](size_t at) {
    return is(at, "fma") || is(at, "mma") || function_.code[at].has("mma_async");
  };
  std::int64_t most = 0;
  for (size_t at = 0; at < counts.size(); ++at) {
    totals.used_bytes += counts[at].used_bytes;
    totals.sector_bytes += counts[at].sector_bytes;
    if (multiplies(at)) most = std::max(most, counts[at].instructions);
  }
  // Each phase of a stride has a main loop of its own.
  constexpr std::int64_t least_share = 16;
  std::vector<bool> main_loop(counts.size());
  for (size_t at = 0; at < counts.size(); ++at) {
    if (!multiplies(at) || main_loop[at] || counts[at].instructions * least_share < most) continue;
    const std::vector<bool> loop = loop_around(at);
    for (size_t i = 0; i < loop.size(); ++i) main_loop[i] = main_loop[i] || loop[i];
    while (at + 1 < counts.size() && steps_[at].kind != Kind::branch) ++at;
  }
  for (size_t at = 0; most > 0 && at < counts.size(); ++at) {
    if (!main_loop[at]) continue;
    totals.instructions += counts[at].instructions;
    totals.multiply_adds += is(at, "fma") ? counts[at].instructions : 0;
    totals.matrix_products += multiplies(at) && !is(at, "fma") ? counts[at].instructions : 0;
    totals.wavefronts += counts[at].wavefronts;
    totals.least_wavefronts += counts[at].least_wavefronts;
  }
}

}  // namespace cj::simulator
