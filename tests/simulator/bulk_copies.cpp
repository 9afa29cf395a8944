// Copies through tensor maps, and the mbarriers that count their bytes. A copy lands as late as it may: when a thread
// waits for it.
#include <cstring>

#include "tests/simulator/tensor_map.h"
#include "tests/simulator/warp.h"

namespace cj::simulator {
namespace {

Mbarrier& mbarrier_at(Warp& warp, const Operand& operand, int lane) {
  const std::int64_t address = warp.addresses(operand)[lane];
  warp.shared.read(address, 8, warp.first_thread + lane);
  if (!warp.shared.mbarriers.contains(address)) throw Fault(CUDA_ERROR_LAUNCH_FAILED, "there is no mbarrier here");
  return warp.shared.mbarriers[address];
}

void initialize(Warp& warp, int lane, const std::vector<Operand>& operands) {
  const std::int64_t address = warp.addresses(operands[0])[lane];
  check_alignment(address, 8);
  warp.shared.write(address, 8, warp.first_thread + lane);
  warp.shared.mbarriers[address] = {warp.slots[operands[1].slot][lane]};
}

void arrive(Warp& warp, int lane, const std::vector<Operand>& operands) {
  Mbarrier& barrier = mbarrier_at(warp, operands[1], lane);
  if (++barrier.arrived > barrier.count)
    throw Fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier is used again before anyone has waited for it");
  barrier.missing_bytes += warp.slots[operands[2].slot][lane];
}

// Its operands are the destination, the map, the coordinates, the mbarrier, and any offsets.
void start_copy(Warp& warp, int lane, const std::vector<Operand>& operands, size_t rank) {
  const std::int64_t to = warp.addresses(operands[0])[lane];
  check_alignment(to, line_bytes);
  std::vector<std::int64_t> place;
  for (size_t i = 2; i < operands.size(); ++i) {
    if (i != rank + 2) place.push_back(warp.integers(operands[i], i < rank + 2 ? Type{'s', 32} : Type{'u', 16})[lane]);
  }
  std::vector<std::byte> bytes =
      TensorMap::at(warp.addresses(operands[1])[lane]).read(warp.global, place, warp.first_in_grid + lane);
  std::memset(warp.shared.write(to, bytes.size(), warp.first_thread + lane), 0xff, bytes.size());
  warp.counters->used_bytes += std::ssize(bytes);
  warp.counters->sector_bytes += std::ssize(bytes);
  Mbarrier& barrier = mbarrier_at(warp, operands[rank + 2], lane);
  barrier.missing_bytes -= std::ssize(bytes);
  barrier.copies.emplace_back(to, std::move(bytes));
}

}  // namespace

bool has_waited(Warp& warp, const Instruction& instruction, Mask mask) {
  const int lane = std::countr_zero(mask);
  Mbarrier& barrier = mbarrier_at(warp, instruction.operands[1], lane);
  if (barrier.phase % 2 != warp.slots[instruction.operands[2].slot][lane]) return true;
  if (barrier.arrived < barrier.count || barrier.missing_bytes != 0) return false;
  for (const auto& [to, bytes] : barrier.copies) {
    for (size_t i = 0; i < bytes.size(); i += 16) std::memcpy(warp.shared.land(swizzled(to + i), 16), &bytes[i], 16);
  }
  barrier = {barrier.count, barrier.phase + 1};
  return true;
}

Handler bulk_handler(const Instruction& instruction) {
  const auto by_lane = [operands = instruction.operands](auto action, auto... more) -> Handler {
    return
        [=](Warp& warp, Mask mask) { for_each_lane(mask, [&](int lane) { action(warp, lane, operands, more...); }); };
  };
  if (instruction.has("bulk")) {
    expect_modifiers(instruction, {"async", "bulk", "tensor", "2d", "3d", "4d", "5d", "shared::cluster", "global",
                                   "tile", "im2col", "mbarrier::complete_tx::bytes"});
    return by_lane(start_copy, std::stoul(instruction.words.at(4)));
  }
  if (instruction.words[0] == "fence") {
    expect_modifiers(instruction, {"proxy", "async", "shared::cta"});
    return [](Warp&, Mask) {};
  }
  if (instruction.words[0] != "mbarrier") return {};
  expect_modifiers(instruction, {"init", "arrive", "expect_tx", "try_wait", "parity", "shared::cta"});
  if (instruction.has("init")) return by_lane(initialize);
  if (instruction.has("expect_tx")) return by_lane(arrive);
  if (!instruction.has("parity")) instruction.reject();
  return by_lane(
      [](Warp& warp, int lane, const std::vector<Operand>& operands) { warp.slots[operands[0].slot][lane] = 1; });
}

}  // namespace cj::simulator
