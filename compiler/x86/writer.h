#pragma once

#include <map>

#include "compiler/x86/machine.h"

namespace cj::x86 {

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
