// Thirty-two threads that take each instruction together.
#pragma once

#include <array>
#include <bit>
#include <functional>
#include <optional>

#include "tests/simulator/counters.h"
#include "tests/simulator/memory.h"

namespace cj::simulator {

inline constexpr int lanes = 32;
template <class T>
using Lanes = std::array<T, lanes>;
using Mask = std::uint32_t;
inline constexpr Mask all_lanes = ~Mask{0};

template <class Visit>
void for_each_lane(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// As a modifier names it: s32, u8, b64, f32, bf16, pred and so on.
struct Type {
  static std::optional<Type> named(std::string_view word);
  bool is_real() const { return kind == 'f'; }
  bool is_signed() const { return kind == 's'; }

  char kind;
  int bits;
};

struct Warp {
  /// Cut to the type, and extended as its sign says.
  Lanes<std::int64_t> integers(const Operand& operand, Type type) const;
  Lanes<double> reals(const Operand& operand, Type type) const;
  void set(int slot, const Lanes<std::uint32_t>& values, Mask mask);
  void set(const Operand& operand, const Lanes<std::int64_t>& values, Mask mask);
  void set(const Operand& operand, const Lanes<double>& values, Type type, Mask mask);
  Lanes<std::int64_t> addresses(const Operand& operand) const;

  /// Adds the wavefronts of one request to shared memory.
  void count_banks(const Lanes<std::int64_t>& addresses, int bytes, Mask mask) const;

  struct PendingCopy {
    int lane;
    std::uint64_t address;
    size_t size;
    std::array<std::byte, 16> bytes;
    std::int64_t commits = 0;  // by its thread, since it started
  };

  GlobalMemory& global;
  SharedMemory& shared;
  unsigned first_thread;
  std::vector<Lanes<std::uint32_t>> slots;
  std::vector<PendingCopy> copies;
  Counters* counters = nullptr;  // of the present instruction
  std::uint32_t first_in_grid = 0;
  bool has_wgmma_fence = false;  // since it last committed products
};

/// Runs an instruction for some lanes.
using Handler = std::function<void(Warp&, Mask)>;
// Each is empty for an opcode that is not its own.
Handler arithmetic_handler(const Instruction& instruction);
Handler access_handler(const Instruction& instruction);
Handler matrix_handler(const Instruction& instruction);
Handler bulk_handler(const Instruction& instruction);
Handler warpgroup_handler(const Instruction& instruction);

/// Whether an mbarrier.try_wait would succeed. Until then its warp lets the others run.
bool has_waited(Warp& warp, const Instruction& instruction, Mask mask);

/// Of the last modifier, or the one so many before.
Type type_of(const Instruction& instruction, size_t from_end = 0);
/// Throws if it has a modifier that is neither a type nor one of these.
void expect_modifiers(const Instruction& instruction, std::initializer_list<std::string_view> known);
void check_alignment(std::int64_t address, int bytes);

}  // namespace cj::simulator
