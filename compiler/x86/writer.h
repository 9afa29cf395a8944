#pragma once

#include <algorithm>
#include <bit>
#include <map>

#include "compiler/ir/ir.h"
#include "compiler/x86/machine.h"

namespace cj::x86 {

inline constexpr int xmm_bytes = 16;

/// An instruction as wide as `type`. Types under 128 bits leave the rest of a register unused.
inline Instruction sized(Opcode opcode, ir::Type type) {
  return {.opcode = opcode,
          .bytes = static_cast<std::uint8_t>(std::max(type.lanes * ir::bytes_of(type.scalar), xmm_bytes)),
          .is_double = type.scalar == ir::Scalar::f64};
}

/// A function being written. Its code is a list of segments, any of which can still grow, so that
/// what an inner loop turns out to need can be computed before the loop.
class Writer {
 public:
  using Segment = size_t;

  Register new_register(Bank bank) {
    function_.banks.push_back(bank);
    return static_cast<Register>(function_.banks.size() - 1);
  }
  int new_label() { return function_.label_count++; }

  Segment current() const { return segments_.size() - 1; }
  /// Ends the current segment and returns it.
  Segment cut() {
    segments_.emplace_back();
    return current() - 1;
  }

  void append(const Instruction& instruction) { segments_.back().push_back(instruction); }
  /// Appends an instruction that computes into a new register.
  Register define(Bank bank, Instruction instruction, Segment segment) {
    instruction.result = new_register(bank);
    segments_[segment].push_back(instruction);
    return instruction.result;
  }
  Register define(Bank bank, const Instruction& instruction) { return define(bank, instruction, current()); }

  Instruction* last() { return segments_.back().empty() ? nullptr : &segments_.back().back(); }
  void drop_last() { segments_.back().pop_back(); }

  Memory constant(const std::vector<std::uint32_t>& words) {
    auto& pool = function_.constants;
    const size_t aligned = (pool.size() + words.size() - 1) / words.size() * words.size();
    const auto [entry, is_new] = pool_offsets_.try_emplace(words, static_cast<std::int32_t>(4 * aligned));
    if (is_new) {
      pool.resize(aligned);
      pool.insert(pool.end(), words.begin(), words.end());
    }
    return {.space = Memory::Space::constants, .displacement = entry->second};
  }
  Memory constant(ir::Type type, double number) {
    const Instruction shape = sized(Opcode::load, type);
    const auto halves = std::bit_cast<std::array<std::uint32_t, 2>>(number);
    std::vector<std::uint32_t> words(shape.bytes / 4, type.scalar == ir::Scalar::u32
                                                          ? static_cast<std::uint32_t>(number)
                                                          : std::bit_cast<std::uint32_t>(static_cast<float>(number)));
    for (size_t i = 0; shape.is_double && i < words.size(); ++i) words[i] = halves[i % 2];
    return constant(words);
  }
  Register load_constant(const std::vector<std::uint32_t>& words) {
    const auto bytes = static_cast<std::uint8_t>(4 * words.size());
    return define(Bank::vector, {.opcode = Opcode::load, .bytes = bytes, .memory = constant(words)});
  }

  Function finish() && {
    for (const auto& segment : segments_) function_.code.insert(function_.code.end(), segment.begin(), segment.end());
    return std::move(function_);
  }

 private:
  Function function_;
  std::vector<std::vector<Instruction>> segments_{1};
  std::map<std::vector<std::uint32_t>, std::int32_t> pool_offsets_;
};

constexpr std::array<Register, 3> from(Register a, Register b = no_register, Register c = no_register) {
  return {a, b, c};
}

}  // namespace cj::x86
