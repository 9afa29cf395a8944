// PTX text as lists of instructions. Every operand, constants too, is a slot of the register file.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace cj::simulator {

/// With the driver's code for it.
struct Fault : std::runtime_error {
  Fault(int code, const std::string& message) : std::runtime_error(message), code(code) {}
  int code;
};

/// Where the task's dynamic shared memory starts, so that an address of zero is a fault.
inline constexpr std::uint64_t shared_base = 1024;

struct Operand {
  int slot = 0;  // of 32 bits in each lane; a wide operand has its high half in the next
  bool is_wide = false;
  std::int64_t offset = 0;  // of an address
};

struct Instruction {
  bool has(std::string_view modifier) const;
  [[noreturn]] void reject() const;

  std::string text;
  std::vector<std::string> words;  // the opcode and its modifiers
  std::vector<Operand> operands;   // with vectors laid flat
  bool starts_with_vector = false;
  int predicate = -1;  // a slot
  bool is_negated = false;
  size_t target = 0;  // of a branch
};

struct Function {
  std::vector<Instruction> code;
  int slots = 0;
  std::map<std::uint64_t, int> constants;  // their slots
  std::vector<Operand> parameters;
  std::vector<size_t> parameter_bytes;  // the operand of one with more than 8 is its address
  Operand thread, block;                // %tid.x and %ctaid.x
  unsigned most_threads = 1024;
};

/// The text of each entry, by name.
std::map<std::string, std::string> split_entries(std::string_view ptx);
Function parse_entry(std::string_view text);

}  // namespace cj::simulator
