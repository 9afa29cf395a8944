// The IR's grammar. verify.cpp states its rules and interpret.cpp its meaning.
#pragma once

#include <array>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/index.h"

namespace cj::ir {

/// Values are f32 or f64. A buffer may hold any of these that is no wider than the values that it meets.
enum class Scalar { f32, f64, u8, i64 };
constexpr int bytes_of(Scalar scalar) { return std::array{4, 8, 1, 8}[static_cast<int>(scalar)]; }
constexpr const char* name_of(Scalar scalar) { return std::array{"f32", "f64", "u8", "i64"}[static_cast<int>(scalar)]; }
constexpr bool is_real(Scalar scalar) { return scalar == Scalar::f32 || scalar == Scalar::f64; }

inline constexpr int max_lanes = 64;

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
  copy,
  add,
  subtract,
  multiply,
  divide,
  min,           // a < b ? a : b, so a NaN passes only as b
  max,           // a > b ? a : b, likewise
  multiply_add,  // a * b + c, rounded once
  square_root,
  round,         // to the nearest integer, ties to even
  power_of_two,  // of an integer; one step past the normal exponents gives 0 or infinity
  exponent,      // of a positive normal number: its base-2 logarithm, rounded down
  select_less,   // a < b ? c : d
  select_equal,  // a == b ? c : d
  select_ousts,  // a > b, or a is NaN ? c : d
};

constexpr int operand_count(Op op) {
  if (op >= Op::select_less) return 4;
  if (op == Op::copy || op >= Op::square_root) return 1;
  return op == Op::multiply_add ? 3 : 2;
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
};
struct Constant {
  ValueId result;
  double number;
};
/// The index in every lane, rounded to the type.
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
};
/// Writes the first `count` lanes. For a buffer of integers, they are integers that fit it and 51 bits.
struct Store {
  ValueId value;
  Address address;
  int count;
};
struct Compute {
  ValueId result;
  Op op;
  std::array<ValueId, 4> operands;
};
/// Lane i of the result is lane lanes[i] of the two operands laid end to end.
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

struct Statement {
  std::variant<Loop, Guard, Let, Fetch, Constant, Number, Load, Store, Compute, Shuffle, Prefetch> node;
};

/// A typed part of one of the kernel's arguments.
struct Buffer {
  std::string name;
  Scalar scalar;
  int64_t elements;
  int argument;
  int64_t byte_offset;
  bool writable;
  std::string format;  // of what prepare stages write: equal texts mean equal bytes
};

enum class Phase { prepare, run };  // once for each constant filter, or on every call

/// Independent tasks, numbered by `task`. A stage ends before the next begins.
struct Stage {
  std::string name;
  Phase phase;
  int64_t tasks;
  Variable task;
  Block body;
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
