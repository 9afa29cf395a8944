// Linear scan over structured loops. A register that does not fit lives on the stack throughout,
// and visits a short-lived one at each use, or for a whole innermost loop; then the scan runs again.
#include <algorithm>
#include <cmath>
#include <span>

#include "compiler/support/error.h"
#include "compiler/x86/writer.h"
#include "compiler/x86/x86.h"

namespace cj::x86 {
namespace {

struct Interval {
  int begin = -1, end = -1;  // positions in the code
  double uses = 0;           // expected in one run
  std::uint8_t bytes = 0;    // of the widest use

  /// A long interval frees more room, but that must not outweigh uses in an inner loop.
  double spill_cost() const { return uses / std::log2(end - begin + 2); }
};

std::vector<Interval> find_intervals(const Function& function) {
  const int size = static_cast<int>(function.code.size());
  std::vector<int> loop_ends(function.label_count);
  for (int position = 0; position < size; ++position) {
    if (function.code[position].opcode == Opcode::loop_end) loop_ends[function.code[position].label] = position;
  }

  struct OpenLoop {
    int head, end;
    double runs;
  };
  std::vector<OpenLoop> loops{{-1, size, 1}};
  std::vector<Interval> intervals(function.banks.size());
  for (int position = 0; position < size; ++position) {
    const Instruction& instruction = function.code[position];
    const auto touch = [&](Register touched) {
      Interval& interval = intervals[touched];
      if (interval.begin < 0) interval.begin = position;
      interval.uses += loops.back().runs;
      if (function.banks[touched] == Bank::vector) interval.bytes = std::max(interval.bytes, instruction.bytes);
      if (position <= interval.end) return;
      // What enters a loop must survive its back edge.
      const auto entered =
          std::ranges::find_if(loops, [&](const OpenLoop& loop) { return loop.head > interval.begin; });
      interval.end = entered == loops.end() ? position : entered->end;
    };
    Instruction::for_each_read(instruction, touch);
    if (instruction.result != no_register) touch(instruction.result);
    if (instruction.opcode == Opcode::loop_head) {
      loops.push_back(
          {position, loop_ends[instruction.label], loops.back().runs * static_cast<double>(instruction.number)});
    }
    if (instruction.opcode == Opcode::loop_end) loops.pop_back();
  }
  return intervals;
}

class Allocator {
 public:
  Allocator(Function& function, int general_registers, int vector_registers)
      : function_(function),
        counts_{general_registers, vector_registers},
        kinds_(function.banks.size(), Kind::original) {}

  void run() {
    for (scan(); !spilled_.empty(); scan()) rewrite_spills();
    for (Instruction& instruction : function_.code) {
      Instruction::for_each_read(instruction, [&](Register& read) { read = physical_[read]; });
      if (instruction.result != no_register) instruction.result = physical_[instruction.result];
    }
  }

 private:
  enum class Kind {
    original,
    stand_in,   // for a spilled integer, throughout one innermost loop
    temporary,  // carries a spilled value for one instruction, and cannot be spilled
  };

  Register new_register(Register like, Kind kind) {
    function_.banks.push_back(function_.banks[like]);
    kinds_.push_back(kind);
    return static_cast<Register>(kinds_.size() - 1);
  }

  void scan() {
    intervals_ = find_intervals(function_);
    physical_.assign(intervals_.size(), no_register);
    spilled_.clear();
    std::array holders{std::vector(counts_[0], no_register), std::vector(counts_[1], no_register)};
    for (const Instruction& instruction : function_.code) {
      const Register result = instruction.result;
      if (result != no_register && &function_.code[intervals_[result].begin] == &instruction) {
        place(instruction, holders[static_cast<int>(function_.banks[result])]);
      }
    }
  }

  /// `holders` has the latest owner of each physical register in the result's bank.
  void place(const Instruction& instruction, std::vector<Register>& holders) {
    const Register result = instruction.result;
    const auto is_free = [&](Register holder) {
      return holder == no_register || intervals_[holder].end <= intervals_[result].begin;
    };
    // The register of a source that dies here saves a move.
    auto chosen = holders.end();
    for (const Register source : instruction.sources) {
      const bool reusable = source != no_register && function_.banks[source] == function_.banks[result] &&
                            physical_[source] != no_register && is_free(source);
      if (reusable) chosen = holders.begin() + physical_[source];
    }
    if (chosen == holders.end()) chosen = std::ranges::find_if(holders, is_free);
    if (chosen == holders.end()) {
      const auto worth = [&](Register r) {
        return std::pair(kinds_[r] == Kind::temporary, intervals_[r].spill_cost());
      };
      chosen = std::ranges::min_element(holders, {}, worth);
      const Register loser = worth(result) < worth(*chosen) ? result : *chosen;
      if (kinds_[loser] == Kind::temporary)
        fail(Fault::internal, "one instruction needs more registers than there are");
      spilled_.push_back(loser);
      if (loser == result) return;
      physical_[loser] = no_register;
    }
    *chosen = result;
    physical_[result] = static_cast<Register>(chosen - holders.begin());
  }

  /// Returns each spilled register's place on the stack. Those that never overlap share one.
  std::vector<Memory> assign_slots() {
    struct Slot {
      int offset, bytes, busy_until;
    };
    std::vector<Slot> slots;
    std::vector<Memory> places(intervals_.size());
    std::ranges::sort(spilled_, {}, [&](Register r) { return intervals_[r].begin; });
    for (const Register spilled : spilled_) {
      const Interval& interval = intervals_[spilled];
      const int bytes = std::max<int>(interval.bytes, sizeof(void*));
      auto slot =
          std::ranges::find_if(slots, [&](Slot s) { return s.bytes == bytes && s.busy_until < interval.begin; });
      if (slot == slots.end()) {
        slot = slots.insert(slot, {function_.stack_bytes, bytes, 0});
        function_.stack_bytes += bytes;
      }
      slot->busy_until = interval.end;
      places[spilled] = {.space = Memory::Space::stack, .displacement = slot->offset};
    }
    return places;
  }

  /// An integer that lost its register to a busier nest is reloaded once for an innermost loop that only reads it.
  void add_stand_ins(std::span<Instruction> loop, std::vector<Memory>& places, std::vector<Instruction>& before) {
    for (const Register spilled : spilled_) {
      if (function_.banks[spilled] != Bank::general || kinds_[spilled] != Kind::original ||
          std::ranges::count(loop, spilled, &Instruction::result) > 0)
        continue;
      Register stand_in = no_register;
      for (Instruction& instruction : loop) {
        Instruction::for_each_read(instruction, [&](Register& read) {
          if (read != spilled) return;
          if (stand_in == no_register) stand_in = new_register(spilled, Kind::stand_in);
          read = stand_in;
        });
      }
      if (stand_in != no_register)
        before.push_back({.opcode = Opcode::reload, .result = stand_in, .memory = places[spilled]});
    }
    places.resize(kinds_.size());
  }

  void rewrite_spills() {
    std::vector<Memory> places = assign_slots();
    std::vector<Instruction> code;
    code.reserve(function_.code.size() * 5 / 4);
    for (auto next = function_.code.begin(); next != function_.code.end(); ++next) {
      if (next->opcode == Opcode::loop_head) {
        const auto last = std::find_if(next + 1, function_.code.end(), [](const Instruction& later) {
          return later.opcode == Opcode::loop_head || later.opcode == Opcode::loop_end;
        });
        if (last->opcode == Opcode::loop_end) add_stand_ins({next, last + 1}, places, code);
      }
      Instruction instruction = *next;
      const Register result = instruction.result;
      const auto is_spilled = [&](Register r) { return r != no_register && places[r].space == Memory::Space::stack; };
      Instruction::for_each_read(instruction, [&](Register& read) {
        if (!is_spilled(read)) return;
        const Register temporary = new_register(read, Kind::temporary);
        code.push_back(
            {.opcode = Opcode::reload, .bytes = intervals_[read].bytes, .result = temporary, .memory = places[read]});
        if (read == result) instruction.result = temporary;
        read = temporary;
      });
      if (is_spilled(result) && instruction.result == result)
        instruction.result = new_register(result, Kind::temporary);
      code.push_back(instruction);
      if (is_spilled(result)) {
        code.push_back({.opcode = Opcode::spill,
                        .bytes = intervals_[result].bytes,
                        .sources = from(instruction.result),
                        .memory = places[result]});
      }
    }
    function_.code = std::move(code);
  }

  Function& function_;
  std::array<int, 2> counts_;  // by Bank
  std::vector<Kind> kinds_;    // by Register
  std::vector<Interval> intervals_;
  std::vector<Register> physical_;
  std::vector<Register> spilled_;
};

}  // namespace

void allocate(Function& function, int general_registers, int vector_registers) {
  Allocator(function, general_registers, vector_registers).run();
}

}  // namespace cj::x86
