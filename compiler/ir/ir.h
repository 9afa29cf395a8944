// The IR's grammar. verify.cpp states its rules and interpret.cpp its meaning.
#pragma once

#include <array>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/index.h"

namespace cj::ir {

enum class Scalar { f32, f64 };
constexpr int bytes_of(Scalar scalar) { return scalar == Scalar::f32 ? 4 : 8; }
constexpr const char* name_of(Scalar scalar) { return scalar == Scalar::f32 ? "f32" : "f64"; }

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
  round,         // to the nearest integer, ties to even
  power_of_two,  // of an integer; one step past the normal exponents gives 0 or infinity
  select_less,   // a < b ? c : d
};

constexpr int operand_count(Op op) {
  if (op == Op::copy || op == Op::round || op == Op::power_of_two) return 1;
  if (op == Op::multiply_add) return 3;
  return op == Op::select_less ? 4 : 2;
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
struct Constant {
  ValueId result;
  double number;
};
/// Reads `count` consecutive elements and clears the other lanes, or repeats one element in all.
struct Load {
  ValueId result;
  Address address;
  int count;
  bool broadcast;
};
/// Writes the first `count` lanes.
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
  std::variant<Loop, Guard, Let, Constant, Load, Store, Compute, Shuffle, Prefetch> node;
};

/// A typed part of one of the kernel's arguments.
struct Buffer {
  std::string name;
  Scalar scalar;
  int64_t elements;
  int argument;
  int64_t byte_offset;
  bool writable;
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
