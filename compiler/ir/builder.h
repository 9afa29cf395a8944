#pragma once

#include <functional>
#include <map>
#include <optional>

#include "compiler/ir/ir.h"

namespace cj::ir {

class Builder;

/// A handle to a register. Arithmetic on handles appends statements to their builder.
struct Value {
  Builder* builder = nullptr;
  ValueId id = ValueId::none;
  Type type;
};

/// These bound the time and the memory of compiling, and the size of the code.
inline constexpr size_t most_values = 1 << 18, most_statements = 1 << 20;

/// Writes a program from top to bottom. A C++ loop around its calls unrolls; `loop` does not.
class Builder {
 public:
  using Body = std::function<void()>;
  using IndexedBody = std::function<void(const Index&)>;

  /// Scratch buffers are laid out in argument number `scratch_argument`.
  explicit Builder(int scratch_argument) : scratch_argument_(scratch_argument) {}

  Address argument(int number, std::string name, Scalar scalar, int64_t elements, bool writable, int alignment = 1);
  /// The caller may pass the same memory for both.
  void may_coincide(const Address& a, const Address& b);
  void stream(const Address& address) { program_.buffers[static_cast<int>(address.buffer)].is_streamed = true; }
  bool is_streamed(const Address& address) const { return program_[address.buffer].is_streamed; }
  Scalar scalar_of(const Address& address) const { return program_[address.buffer].scalar; }
  /// The next free part of an argument of bytes, aligned to a cache line.
  Address allocate(int number, std::string name, Scalar scalar, int64_t elements, std::string format = "");
  /// Lets what follows use again the scratch and the shared memory that `body` takes.
  void with_temporary_memory(const Body& body);
  /// Working memory that all tasks and stages share, aligned to a cache line.
  Address scratch(std::string name, Scalar scalar, int64_t elements);
  int scratch_argument() const { return scratch_argument_; }
  /// Working memory of which each task of the current stage has its own.
  Address task_scratch(std::string name, Scalar scalar, int64_t elements);

  Address shared(std::string name, Scalar scalar, int64_t elements) {
    return allocate(shared_memory, std::move(name), scalar, elements);
  }

  void stage(std::string name, Phase phase, int64_t tasks, const IndexedBody& body);
  void stage(std::string name, Phase phase, int64_t tasks, int64_t threads,
             const std::function<void(const Index& task, const Index& thread)>& body);
  /// Stages with threads that are alike in name, phase and threads become one, if different parts write them. So no
  /// part may touch what another writes. A part has a copy, with memory of its own, for each value of some digits.
  struct Part {
    std::vector<int64_t> radices;
    std::function<void(const std::vector<Index>& digits)> write;
  };
  void side_by_side(const std::vector<Part>& parts);
  /// Lets the current task, on a CPU, run the stages that `body` writes: their tasks become loops, and their scratch is
  /// the task's own. A stage that prepares moves in front of the current one, and must not use its variables.
  void within_task(const Body& body);
  /// The stages that `body` writes, until the next is written.
  std::span<Stage> stages_of(const Body& body);

  void loop(const Index& begin, const Index& end, const IndexedBody& body, bool partition = false);
  void loop(int64_t count, const IndexedBody& body, bool partition = false) { loop(0, count, body, partition); }
  void guard(const Index& index, Range range, const Body& inside, const Body& outside = {});
  /// Runs `inside` if all hold.
  void guard(std::span<const Condition> conditions, const Body& inside);

  Range range(const Index& index) const { return range_of(index, program_.ranges); }
  /// Rounds down. Like `modulo`, it stays affine if the divisor divides every coefficient.
  Index divide(const Index& index, int64_t divisor);
  Index modulo(const Index& index, int64_t divisor);
  Index min(const Index& a, const Index& b) { return let(IndexOp::min, a, b); }
  Index max(const Index& a, const Index& b) { return let(IndexOp::max, a, b); }

  Index fetch(Address address, Range clamp);
  Index fetch_trusted(Address address, Range range);

  Value constant(Type type, double number);
  Value number(Type type, const Index& index);
  Value load(Type type, Address address, int64_t count);
  Value load(Type type, Address address) { return load(type, std::move(address), type.lanes); }
  Value broadcast(Type type, Address address);
  void store(Value value, Address address, int64_t count);
  void store(Value value, Address address) { store(value, std::move(address), value.type.lanes); }
  /// These move the bytes of any buffer as words of u32.
  Value load_raw(int lanes, Address address, int64_t words);
  Value broadcast_raw(int lanes, Address address);
  void store_raw(Value value, Address address, int64_t words);
  void prefetch(Address address, int cache_level);

  void load_tile(int tile, Address address, int64_t row_step) {
    append({TileMove{tile, std::move(address), row_step, false}});
  }
  void store_tile(int tile, Address address, int64_t row_step) {
    append({TileMove{tile, std::move(address), row_step, true}});
  }
  void add_tile_product(Op op, int sums, int a, int b) { append({TileProduct{op, sums, a, b}}); }

  void barrier(int spared = 0) { block_.push_back({Barrier{spared}}); }
  void copy(Address to, Address from, int64_t count, std::vector<Condition> conditions);
  void add_product(Value sums, Matrix a, Matrix b, bool is_of_warpgroup = false) {
    append({MatrixProduct{sums.id, std::move(a), std::move(b), is_of_warpgroup}});
  }
  void open_ring(int copies, int length) { append({OpenRing{copies, length}}); }
  void bulk_copy(BulkCopy copy) { append({std::move(copy)}); }
  void await(Index round) { append({Await{std::move(round)}}); }

  Value compute(Op op, Value a, Value b = {}, Value c = {}, Value d = {});
  Value shuffle(Value a, Value b, std::vector<int> lanes);
  void assign(Value destination, Value source);
  /// sum += a * b, where `product` may also be a dot product.
  void accumulate(Value sum, Value a, Value b, Op product = Op::multiply_add);

  Program finish() && { return std::move(program_); }

 private:
  Index let(IndexOp op, const Index& a, const Index& b);
  void append(Statement statement);
  Block nested(const Body& body);
  Value new_value(Type type);

  Program program_;
  Block block_;            // the innermost open block
  std::vector<Let> lets_;  // of the open blocks, so that none is worked out twice
  struct OpenStage {
    Variable task{};
    int64_t tasks = 0;
    bool takes_stages = false;
  } stage_;
  size_t statements_ = 0;
  int scratch_argument_;
  std::map<int, int64_t> allocated_bytes_;  // by argument

  struct OpenPart {
    size_t first_joinable;  // among the stages
    std::vector<Variable> digits;
    int64_t copies = 1;
    Index copy;
  };
  std::optional<OpenPart> part_;
};

/// The bytes of an argument that the program's buffers cover.
int64_t argument_bytes(const Program& program, int argument);

/// `number` in every lane of a value typed like `model`.
inline Value like(Value model, double number) { return model.builder->constant(model.type, number); }

inline Value operator+(Value a, Value b) { return a.builder->compute(Op::add, a, b); }
inline Value operator-(Value a, Value b) { return a.builder->compute(Op::subtract, a, b); }
inline Value operator*(Value a, Value b) { return a.builder->compute(Op::multiply, a, b); }
inline Value operator/(Value a, Value b) { return a.builder->compute(Op::divide, a, b); }
inline Value operator+(Value a, double b) { return a + like(a, b); }
inline Value operator*(Value a, double b) { return a * like(a, b); }
inline Value operator^(Value a, Value b) { return a.builder->compute(Op::bit_xor, a, b); }
inline Value operator&(Value a, double mask) { return a.builder->compute(Op::bit_and, a, like(a, mask)); }
inline Value operator<<(Value a, int bits) { return a.builder->compute(Op::shift_left, a, like(a, bits)); }
inline Value operator>>(Value a, int bits) { return a.builder->compute(Op::shift_right, a, like(a, bits)); }
inline Value multiply_add(Value a, Value b, Value c) { return a.builder->compute(Op::multiply_add, a, b, c); }
inline Value multiply_add(Value a, double b, Value c) { return multiply_add(a, like(a, b), c); }
inline Value select_less(Value a, Value b, Value then, Value otherwise) {
  return a.builder->compute(Op::select_less, a, b, then, otherwise);
}

inline Value select_equal(Value a, Value b, Value then, Value otherwise) {
  return a.builder->compute(Op::select_equal, a, b, then, otherwise);
}

// A NaN in `x` passes through these two.
inline Value at_least(Value x, double bound) { return x.builder->compute(Op::max, like(x, bound), x); }
inline Value at_most(Value x, double bound) { return x.builder->compute(Op::min, like(x, bound), x); }

}  // namespace cj::ir
