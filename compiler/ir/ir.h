// The IR's grammar. verify.cpp states its rules and interpret.cpp its meaning.
#pragma once

#include <array>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/index.h"
#include "compiler/target/target.h"

namespace cj::ir {

/// Real values are f32 or f64, and meet buffers whose elements are no wider. Values of u32 wrap around, and meet
/// buffers of integers that are no wider: a load extends an element, and a store keeps the low bits. A u64 is read as
/// two u32.
enum class Scalar { f32, f64, f16, bf16, u8, i64, u32, u64, i32, s8, s16 };
constexpr int bytes_of(Scalar scalar) { return std::array{4, 8, 2, 2, 1, 8, 4, 8, 4, 1, 2}[static_cast<int>(scalar)]; }
constexpr const char* name_of(Scalar scalar) {
  return std::array{
      "f32", "f64", "f16", "bf16", "u8", "i64", "u32", "u64", "i32", "s8", "s16"}[static_cast<int>(scalar)];
}
constexpr bool is_signed_integer(Scalar scalar) { return scalar == Scalar::i64 || scalar >= Scalar::i32; }
constexpr bool is_8_bit(Scalar scalar) { return bytes_of(scalar) == 1; }
/// Of an 8-bit type.
constexpr Range range_of(Scalar scalar) { return scalar == Scalar::u8 ? Range{0, 255} : Range{-128, 127}; }
constexpr bool is_real(Scalar scalar) { return scalar <= Scalar::bf16; }
constexpr bool is_half(Scalar scalar) { return scalar == Scalar::f16 || scalar == Scalar::bf16; }
/// Of the values that such elements become.
constexpr Scalar arithmetic_of(Scalar scalar) { return is_half(scalar) || is_8_bit(scalar) ? Scalar::f32 : scalar; }
/// The constant that an integer becomes in a value.
constexpr double constant_of(Scalar scalar, int64_t integer) {
  return static_cast<double>(scalar == Scalar::u32 ? static_cast<std::uint32_t>(integer) : integer);
}

inline constexpr int max_lanes = 128;
inline constexpr int64_t most_tasks = (int64_t{1} << 31) - 1;  // in a stage with threads

struct Type {
  Scalar scalar = Scalar::f32;
  int lanes = 1;  // a power of two
  bool operator==(const Type&) const = default;
};

/// A mutable vector register. Its first assignment declares it, until the end of that block.
enum class ValueId : int { none = -1 };
enum class BufferId : int {};

struct Address {
  BufferId buffer{};
  Index offset;  // in elements
};
inline Address operator+(Address address, const Index& elements) {
  address.offset.add(elements);
  return address;
}

enum class Op {
  // For any values.
  copy,
  add,
  subtract,
  multiply,
  // For u32.
  bit_xor,
  bit_and,
  shift_left,   // by less than 32
  shift_right,  // likewise
  // Each byte of b picks by its low four bits among the same sixteen of a, or gives 0 if its top bit is set.
  pick_bytes,
  // Each lane of a and b is a word of narrow elements. Their products are added to c, which is also the result.
  dot_halves,        // two of s16 in each
  dot_bytes,         // four of u8 in a, and of s8 in b
  dot_signed_bytes,  // four of s8 in each
  dot_bf16,          // two in each, and c is f32; subnormal numbers count as 0
  // For real values.
  divide,
  min,           // a < b ? a : b, so a NaN passes only as b
  max,           // a > b ? a : b, likewise
  multiply_add,  // a * b + c, rounded once, or twice by SSE2
  square_root,
  round,          // to the nearest integer, ties to even
  power_of_two,   // of an integer; one step past the normal exponents gives 0 or infinity
  exponent,       // of a positive normal number: its base-2 logarithm, rounded down
  to_u32,         // of an integer that fits 32 bits with a sign
  from_u32,       // to f32, reading it as signed
  select_less,    // a < b ? c : d
  select_words,   // the same for a and b of u32, which it reads as signed
  select_equal,   // a == b ? c : d
  select_evicts,  // a > b, or a is NaN ? c : d
};

constexpr bool is_dot(Op op) { return Op::dot_halves <= op && op <= Op::dot_bf16; }
constexpr int operand_count(Op op) {
  if (op >= Op::select_less) return 4;
  if (op == Op::copy || op >= Op::square_root) return 1;
  return op == Op::multiply_add || is_dot(op) ? 3 : 2;
}

struct Statement;
using Block = std::vector<Statement>;

/// Runs `body` for begin <= variable < end.
struct Loop {
  Variable variable;
  Index begin, end;
  bool partition;  // asks for the iterations in which a guard may fail to be compiled apart
  Block body;
};
struct Guard {
  Index index;
  Range range;
  Block inside, outside;
};
/// Names a result that is not affine, until the end of the block.
struct Let {
  Variable variable;
  IndexOp op;
  Index a, b;
};
/// Names an element, rounded toward zero and clamped to the variable's range, until the end of the block. A real
/// number that does not fit 64 bits, or is NaN, counts as the least.
struct Fetch {
  Variable variable;
  Address address;
  bool is_trusted = false;  // it is sure to lie in the range, and needs no clamp
};
struct Constant {
  ValueId result;
  double number;
};
/// The index in every lane, rounded or wrapped to the type.
struct Number {
  ValueId result;
  Index index;
};
/// Reads `count` consecutive elements and clears the other lanes, or repeats one element in all.
struct Load {
  ValueId result;
  Address address;
  int count;
  bool broadcast;
  bool is_raw = false;  // a u32 takes four bytes of the buffer as they are, and `count` is of such words
};
/// Writes the first `count` lanes. An f64 may be rounded to f32 on its way to a half type. For a buffer of integers,
/// they are integers that fit it and 51 bits.
struct Store {
  ValueId value;
  Address address;
  int count;
  bool is_raw = false;  // as for a load
};
struct Compute {
  ValueId result;
  Op op;
  std::array<ValueId, 4> operands;
};
/// Lane i of the result is lane lanes[i] of the two operands laid end to end. With threads it may be narrower.
struct Shuffle {
  ValueId result;
  std::array<ValueId, 2> operands;
  std::vector<int> lanes;
};
/// A hint with no effect on results. Its address may lie outside the buffer.
struct Prefetch {
  Address address;
  int cache_level;  // 1 or 2
};

// The next two are only for stages without threads. Each task has a few tiles, which start with any contents.

inline constexpr int tile_count = 8, tile_rows = 16, tile_row_bytes = 64;
/// Reads or writes all the bytes of a tile.
struct TileMove {
  int tile;
  Address address;
  int64_t row_step;  // in elements
  bool is_store;
};
/// For every k, adds the dot product of word k in row i of a with word j in row k of b to word j in row i of the sums.
/// Real terms are added in any order.
struct TileProduct {
  Op op;
  int sums, a, b;  // three different tiles
};

// The rest are only for stages with threads.

/// Waits for all the task's threads, and for their copies and their warpgroups' products.
struct Barrier {
  int spared = 0;  // but not for those of so many of the latest stretches between barriers
};
struct Condition {
  Index index;
  Range range;
};
/// Starts to copy elements to shared memory, where they arrive by the barrier that waits for them. If a condition fails
/// it reads nothing and writes zeros.
struct Copy {
  Address to, from;
  int count;
  std::vector<Condition> conditions;
};
/// Rows in shared memory, each `matrix_depth_bytes` deep. One of the steps is 1.
struct Matrix {
  Address first;
  int rows;  // a multiple of 16
  int row_step, depth_step;
  bool is_nudged = false;  // already, or rounded
  int block_step = 0;      // where a bulk copy's lines go down the rows: from each line's worth of rows to the next
};
/// The matrix units cut an f32 short to TF32. A nudge by this factor makes that a rounding, to within 0.72 of the last
/// place and with no bias. Unlike an addition to the bits it keeps a NaN, in one instruction.
inline constexpr float tf32_nudge = 1 + 0x1.7p-12F;
inline constexpr int matrix_depth_bytes = 32;
/// A whole warp adds a times the transpose of b to its sums, which are u32 for bytes and else f32. Of each 8 by 8
/// tile of the product in row-major order, thread t has two lanes: in row t / 4, from column t % 4 * 2.
struct MatrixProduct {
  ValueId result;
  Matrix a, b;
  /// Or a warpgroup does, and each of its warps has 16 of the 64 rows of a. Both factors then come from bulk copies,
  /// and the sums are not ready until a barrier has waited for them.
  bool is_of_warpgroup = false;
};

inline constexpr int line_bytes = 128, most_lines = 256;  // of a bulk copy
inline constexpr int longest_ring = 8;
/// A tensor as a bulk copy reads it. Outside its extents it is zero.
struct TensorMap {
  /// Lines follow each other along the second axis. An axis with a `count` has that many places for them, from `first`
  /// and `step` apart, and then carries into the next. Either none has one, or all but the first and the last.
  struct Axis {
    int64_t extent, stride;
    int64_t count = 0, first = 0, step = 1;
    int64_t most_shift = 0;
    bool operator==(const Axis&) const = default;
  };
  bool wraps() const { return axes.at(1).count > 0; }
  bool operator==(const TensorMap&) const = default;

  std::vector<Axis> axes;  // the first is contiguous, and each line lies along it
  BufferId buffer{};
  int64_t offset = 0;
  int lines = 0;
};
/// The whole task starts to copy lines to shared memory, for products of warpgroups alone to read. It rounds f32 to
/// TF32.
struct BulkCopy {
  struct Start {
    Index place;
    Index shift{};  // is added to where each line lies
  };
  Address to;
  TensorMap from;
  std::vector<Start> starts;  // by axis
  Index round;
};
/// The whole task agrees on how many bulk copies make a round, and how many rounds may be under way or in use.
struct OpenRing {
  int copies, length;
};
/// The whole task waits for a round's bulk copies. Rounds count from 0, and each is waited for in its turn.
struct Await {
  Index round;
};

struct Statement {
  std::variant<Loop, Guard, Let, Fetch, Constant, Number, Load, Store, Compute, Shuffle, Prefetch, TileMove,
               TileProduct, Barrier, Copy, MatrixProduct, BulkCopy, OpenRing, Await>
      node;
};

template <class Node>
concept NeedsThreads = std::same_as<Node, Barrier> || std::same_as<Node, Copy> || std::same_as<Node, MatrixProduct> ||
                       std::same_as<Node, BulkCopy> || std::same_as<Node, OpenRing> || std::same_as<Node, Await>;

/// Stands for an argument's number in a buffer of which each task has its own, for its threads to share.
inline constexpr int shared_memory = -1;

/// A typed part of one of the kernel's arguments.
struct Buffer {
  std::string name;
  Scalar scalar;
  int64_t elements;
  int argument;
  int64_t byte_offset;
  bool writable;
  std::string format;        // of what prepare stages write: equal texts mean equal bytes
  int alignment = 1;         // in bytes, that its start is sure to have
  bool is_exclusive = true;  // no other buffer that a stage names with it has the same memory
  bool is_streamed = false;  // a hint that stores may pass the caches by, since it would not stay in them
};

enum class Phase { prepare, run };  // once for each constant filter, or on every call

/// Holds if an i64, at a constant address in the host's memory, lies in the range.
struct Gate {
  Address address;
  Range range;
};

/// Independent tasks, numbered by `task`. A stage ends before the next begins.
struct Stage {
  std::string name;
  Phase phase;
  int64_t tasks;
  Variable task;
  Block body;
  int64_t threads = 0;  // on a GPU: each runs the task's body, with its number in `thread`
  Variable thread{};
  std::vector<Gate> gates;  // the runtime skips it unless all hold
  bool is_sparse = false;   // its work follows a number of non-zeros
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  std::vector<Type> types;    // by ValueId
  std::vector<Range> ranges;  // by Variable

  const Buffer& operator[](BufferId buffer) const { return buffers[static_cast<int>(buffer)]; }
  Type operator[](ValueId value) const { return types[static_cast<int>(value)]; }
  Range operator[](Variable variable) const { return ranges[static_cast<int>(variable)]; }

  ValueId new_value(Type type) {
    types.push_back(type);
    return static_cast<ValueId>(types.size() - 1);
  }
  Variable new_variable(Range range) {
    ranges.push_back(range);
    return static_cast<Variable>(ranges.size() - 1);
  }
};

}  // namespace cj::ir
