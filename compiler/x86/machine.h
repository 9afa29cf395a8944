// Linear code close to x86, over virtual registers until `allocate` makes them physical.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace cj::x86 {

using std::size_t;

using Register = int;
inline constexpr Register no_register = -1;
enum class Bank : std::uint8_t { general, vector };

/// Below, a, b and c are `sources`; "n" is `number`; "b/m" is the memory operand if there is one.
enum class Opcode : std::uint8_t {
  // Control. `label` names the target.
  label,
  loop_head,  // a label, with n as the expected number of trips
  loop_end,   // to the head if a < b, or if a < n
  jump,
  jump_if_less,      // a < b, or a < n
  jump_if_not_less,  // likewise

  // Integers.
  argument,  // the n-th pointer; these two come before all else
  task,
  set,            // n
  fetch,          // an element of n bytes, which is real if `is_double`
  offset,         // a + n
  sum,            // a + (b << number), for a number up to 3
  scale,          // a * n
  divide_narrow,  // a / n, for 0 <= a < 2^31
  divide_wide,    // a / n, for 0 <= a
  smaller,
  larger,

  // AMX's tiles, which are not allocated.
  load_tile,  // number `label`, with rows n bytes apart
  store_tile,
  dot_tile_bytes,  // n has the numbers of the sums, a and b as its three octal digits
  dot_tile_bf16,

  // Either bank.
  move,
  spill,   // a to the stack
  reload,  // from the stack

  // Vectors in memory.
  zero,
  load,
  broadcast,
  store,
  load_masked,     // under the 32-bit lanes set in n (AVX-512) or in a (AVX2)
  store_masked,    // under n; AVX-512 only
  store_streamed,  // a whole cache line, past the caches if it is aligned
  load_halves,     // under the 16-bit lanes set in n; AVX-512 only
  store_halves,    // likewise
  load_byte,       // a, with its byte n from memory
  store_byte,      // byte n of a
  broadcast_byte,
  broadcast_half,
  prefetch,  // to level n

  // Conversions of a, as wide as their wider side. Words have 32 bits, and halves 16.
  from_integer,            // a general register, to every lane
  repeat_word,             // the same with its low word
  bytes_to_words,          // of a/m
  signed_bytes_to_words,   // of a/m
  signed_halves_to_words,  // of a/m
  words_to_bytes,          // AVX-512 only
  halves_to_words,         // of a/m
  words_to_halves,         // AVX-512 only
  from_f16,                // of a/m
  to_f16,
  from_words,
  to_words,
  widen_words,  // with their signs
  to_double,
  to_single,

  // Arithmetic on a and b/m.
  add,
  subtract,
  multiply,
  divide,
  min,
  max,
  multiply_add,         // a * b/m + c
  multiply_add_memory,  // a * b + m
  square_root,
  round,
  shift_left,  // each lane of a, by n bits
  shift_right,
  bit_and,
  bit_or,
  bit_xor,
  subtract_integers,  // of 64 bits
  add_words,
  subtract_words,
  multiply_words,
  shift_words_left,
  shift_words_right,
  multiply_halves,  // vpmaddwd

  // Dot products of a and b/m, added to c, which is also the result.
  dot_halves,
  dot_bytes,
  dot_bf16,

  // A comparison by the predicate n goes to the result (AVX2), or to a mask that lasts until the next (AVX-512).
  compare,
  compare_further,  // holds only where the last one did too; AVX-512 only
  compare_words,    // whether a < b, with signs
  blend_where,      // b where the comparison (c on AVX2) holds, else a

  // Shuffles of 32-bit lanes, with n as their immediate.
  shuffle_within,  // vshufps
  shuffle_pieces,  // vperm2f128, vshuff32x4
  blend,           // vblendps
  shuffle_bytes,   // vpshufb, by the indices in b/m
  permute,         // a by the indices in b
  permute_two,     // a and b by the indices in c, which is also the result
};

struct Memory {
  enum class Space : std::uint8_t { none, pointer, constants, stack };
  Space space = Space::none;
  bool broadcast = false;
  Register base = no_register;
  std::int32_t displacement = 0;
};

struct Instruction {
  Opcode opcode;
  std::uint8_t bytes = 0;  // of a vector operation
  bool is_double = false;
  /// Where the comparison does not hold, an `add` or `max` gives a, and a `multiply` 0. AVX-512 only.
  bool is_masked = false;
  Register result = no_register;
  std::array<Register, 3> sources{no_register, no_register, no_register};
  Memory memory{};
  std::int64_t number = 0;
  int label = 0;

  template <class Self, class Visitor>
  static void for_each_read(Self& instruction, const Visitor& visit) {
    for (auto& source : instruction.sources) {
      if (source != no_register) visit(source);
    }
    if (instruction.memory.base != no_register) visit(instruction.memory.base);
  }
};

struct Function {
  std::vector<Instruction> code;
  std::vector<Bank> banks;  // by virtual register
  std::vector<std::uint32_t> constants;
  int label_count = 0;
  int stack_bytes = 0;
};

/// Physical general registers are numbered below this; the emitter keeps rax and rdx for itself.
inline constexpr int general_register_count = 13;

constexpr bool fits_32_bits(std::int64_t number) { return number == static_cast<std::int32_t>(number); }

}  // namespace cj::x86
