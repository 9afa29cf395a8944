// Loads, stores and asynchronous copies.
#include <algorithm>
#include <cstring>

#include "tests/simulator/warp.h"

namespace cj::simulator {
namespace {

void count_sectors(const Warp& warp, const Lanes<std::int64_t>& addresses, int bytes, Mask mask) {
  constexpr int sector_bytes = 32;
  Lanes<std::int64_t> sorted;
  int count = 0;
  for_each_lane(mask, [&](int lane) { sorted[count++] = addresses[lane]; });
  std::sort(sorted.begin(), sorted.begin() + count);
  for (int i = 0; i < count; ++i) {
    if (i == 0 || sorted[i] != sorted[i - 1]) warp.counters->used_bytes += bytes;
    if (i == 0 || sorted[i] / sector_bytes != sorted[i - 1] / sector_bytes) warp.counters->sector_bytes += sector_bytes;
  }
}

struct Access {
  void operator()(Warp& warp, Mask mask) const {
    const int size = type.bits / 8, bytes = size * static_cast<int>(values.size());
    const Lanes<std::int64_t> addresses = warp.addresses(address);
    for_each_lane(mask, [&](int lane) {
      check_alignment(addresses[lane], bytes);
      const unsigned thread = warp.first_thread + lane;
      if (is_store) {
        std::byte* const memory = is_shared ? warp.shared.write(addresses[lane], bytes, thread)
                                            : warp.global.write(addresses[lane], bytes, warp.first_in_grid + lane);
        for (size_t i = 0; i < values.size(); ++i) store(memory + i * size, warp, values[i], lane);
        return;
      }
      const std::byte* const memory = is_shared ? warp.shared.read(addresses[lane], bytes, thread)
                                                : warp.global.read(addresses[lane], bytes, warp.first_in_grid + lane);
      for (size_t i = 0; i < values.size(); ++i) load(warp, values[i], lane, memory + i * size);
    });
    is_shared ? warp.count_banks(addresses, bytes, mask) : count_sectors(warp, addresses, bytes, mask);
  }

  void store(std::byte* memory, const Warp& warp, const Operand& value, int lane) const {
    const std::array halves{warp.slots[value.slot][lane], value.is_wide ? warp.slots[value.slot + 1][lane] : 0};
    std::memcpy(memory, halves.data(), type.bits / 8);
  }

  void load(Warp& warp, const Operand& value, int lane, const std::byte* memory) const {
    if (type.bits == 32 && !value.is_wide) return (void)std::memcpy(&warp.slots[value.slot][lane], memory, 4);
    std::int64_t bits = 0;
    std::memcpy(&bits, memory, type.bits / 8);
    if (type.is_signed()) bits = bits << (64 - type.bits) >> (64 - type.bits);
    warp.slots[value.slot][lane] = bits;
    if (value.is_wide) warp.slots[value.slot + 1][lane] = bits >> 32;
  }

  bool is_store, is_shared;
  Type type;
  Operand address;
  std::vector<Operand> values;
};

// Until its wait, the destination holds NaN and counts as written.
void start_copy(Warp& warp, Mask mask, const std::vector<Operand>& operands) {
  const Lanes<std::int64_t> to = warp.addresses(operands[0]), from = warp.addresses(operands[1]);
  const Lanes<std::int64_t> ignores = warp.integers(operands.back(), {'u', 1});
  const int bytes = static_cast<int>(warp.slots[operands[2].slot][0]);
  Mask readers = 0;
  for_each_lane(mask, [&](int lane) {
    const bool reads = ignores[lane] == 0;
    check_alignment(to[lane] | (reads ? from[lane] : 0), bytes);
    Warp::PendingCopy& copy = warp.copies.emplace_back(
        Warp::PendingCopy{lane, static_cast<std::uint64_t>(to[lane]), static_cast<size_t>(bytes)});
    if (reads) std::memcpy(copy.bytes.data(), warp.global.read(from[lane], bytes, warp.first_in_grid + lane), bytes);
    std::memset(warp.shared.write(to[lane], bytes, warp.first_thread + lane), 0xff, bytes);
    readers |= reads ? Mask{1} << lane : 0;
  });
  warp.count_banks(to, bytes, mask);
  count_sectors(warp, from, bytes, readers);
}

void commit_copies(Warp& warp, Mask mask) {
  for (Warp::PendingCopy& copy : warp.copies) copy.commits += mask >> copy.lane & 1;
}

void finish_copies(Warp& warp, Mask mask, std::int64_t spared_groups) {
  std::erase_if(warp.copies, [&](const Warp::PendingCopy& copy) {
    if ((mask >> copy.lane & 1) == 0 || copy.commits <= spared_groups) return false;
    std::memcpy(warp.shared.write(copy.address, copy.size, warp.first_thread + copy.lane), copy.bytes.data(),
                copy.size);
    return true;
  });
}

}  // namespace

Handler access_handler(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  const std::vector<Operand>& operands = instruction.operands;
  if (name == "cp" && instruction.has("commit_group")) return commit_copies;
  if (name == "cp" && instruction.has("wait_group"))
    return [slot = operands.at(0).slot](Warp& warp, Mask mask) { finish_copies(warp, mask, warp.slots[slot][0]); };
  if (name == "cp") {
    expect_modifiers(instruction, {"async", "ca", "cg", "shared", "global"});
    return [operands](Warp& warp, Mask mask) { start_copy(warp, mask, operands); };
  }
  if ((name != "ld" && name != "st") || instruction.has("param")) return {};
  expect_modifiers(instruction, {"global", "shared", "nc", "v2", "v4"});
  const bool is_store = name == "st";
  return Access{is_store,
                instruction.has("shared"),
                type_of(instruction),
                is_store ? operands.front() : operands.back(),
                {operands.begin() + (is_store ? 1 : 0), operands.end() - (is_store ? 0 : 1)}};
}

}  // namespace cj::simulator
