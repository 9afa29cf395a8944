#include "compiler/ir/verify.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/walk.h"

namespace cj::ir {
namespace {

bool mixes_types(Op op) {
  return op == Op::to_u32 || op == Op::from_u32 || op == Op::select_words || op == Op::dot_bf16;
}

class Verifier {
 public:
  explicit Verifier(const Program& program) : program_(program), scopes_(program.types.size(), Scope::unseen) {}

  void check(const Stage& stage) {
    stage_ = &stage;
    require(stage.tasks >= 1, "a stage has at least one task");
    variables_.clear();
    for (const Gate& gate : stage.gates) {
      check(gate.address);
      require(!has_threads() && program_[gate.address.buffer].scalar == Scalar::i64, "a gate reads an i64 on the host");
    }
    bind(stage.task);
    if (has_threads()) bind(stage.thread);
    check(stage.body);
  }

 private:
  enum class Scope { unseen, open, closed };

  bool has_threads() const { return stage_->threads > 0; }
  bool is_shared(const Address& address) const { return program_[address.buffer].argument == shared_memory; }

  void require(bool holds, const char* rule) const {
    if (!holds) fail(Fault::internal, "stage {} breaks a rule of the IR: {}", stage_->name, rule);
  }

  void bind(Variable variable, bool is_ordered = true) {
    require(static_cast<size_t>(variable) < program_.ranges.size(), "every variable has a range");
    require(!is_ordered || std::ranges::all_of(variables_, [&](Variable outer) { return outer < variable; }),
            "inner variables have higher numbers, except for the lets of threads");
    variables_.push_back(variable);
  }

  Scope& scope_of(ValueId value) {
    require(static_cast<size_t>(value) < program_.types.size(), "every value has a type");
    return scopes_[static_cast<int>(value)];
  }

  void check(const Block& block) {
    const size_t outer_variables = variables_.size();
    std::vector<ValueId> declared;
    for (const Statement& statement : block) {
      const ValueId result = result_of(statement);
      for (const ValueId operand : operands_of(statement)) {
        require(scope_of(operand) == Scope::open,
                "a value is read only after, and within the block of, its declaration");
        const bool may_narrow = has_threads() && std::holds_alternative<Shuffle>(statement.node);
        const auto* compute = std::get_if<Compute>(&statement.node);
        if (compute && (mixes_types(compute->op))) {
          require(program_[operand].lanes == program_[result].lanes, "operands have the result's lanes");
          continue;
        }
        require(result == ValueId::none || program_[operand] == program_[result] ||
                    (may_narrow && program_[operand].scalar == program_[result].scalar),
                "operands have the result's type");
      }
      if (result != ValueId::none && scope_of(result) != Scope::open) {
        require(scope_of(result) == Scope::unseen, "a value is declared once");
        const int lanes = program_[result].lanes;
        require(is_power_of_two(lanes) && lanes <= max_lanes, "lanes are a power of two, at most 128");
        require(program_[result].scalar <= Scalar::f64 || program_[result].scalar == Scalar::u32,
                "values are f32, f64 or u32");
        scope_of(result) = Scope::open;
        declared.push_back(result);
      }
      std::visit([&](const auto& node) { check(node); }, statement.node);
    }
    for (const ValueId value : declared) scope_of(value) = Scope::closed;
    variables_.resize(outer_variables);
  }

  void check(const Index& index) const {
    for (const Index::Term& term : index.terms()) {
      require(std::ranges::count(variables_, term.variable) == 1, "a variable is used only where it is bound");
    }
  }
  void check(const Address& address) const {
    require(static_cast<size_t>(address.buffer) < program_.buffers.size(), "an address names a buffer");
    require(has_threads() || !is_shared(address), "only threads have shared memory");
    check(address.offset);
  }
  template <class Access>
  void check_access(ValueId value, const Access& access) const {
    check(access.address);
    const Scalar element = stored_type(program_, access);
    const bool is_word = program_[value].scalar == Scalar::u32;
    require(bytes_of(element) <= bytes_of(program_[value].scalar) || (has_threads() && element == Scalar::i64),
            "a value is at least as wide as the elements that it meets");
    require(is_word ? !is_real(element) : element != Scalar::u32,
            "u32 meets only integers, and real values meet no u32");
    require(!has_threads() || (!access.is_raw && element != Scalar::s16), "threads have no raw access, and no s16");
    require(bytes_of(program_[access.address.buffer].scalar) <= bytes_of(element), "a word holds whole elements");
    require(1 <= access.count && access.count <= program_[value].lanes, "an access covers from one lane to all");
  }

  void check(const Loop& loop) {
    check(loop.begin);
    check(loop.end);
    bind(loop.variable);
    check(loop.body);
    variables_.pop_back();
  }
  void check(const Guard& guard) {
    check(guard.index);
    check(guard.inside);
    check(guard.outside);
  }
  void check(const Let& let) {
    check(let.a);
    check(let.b);
    if (let.op == IndexOp::divide || let.op == IndexOp::modulo) {
      require(let.b.is_constant() && let.b.constant() > 0, "a divisor is a positive constant");
    }
    bind(let.variable, !has_threads());
  }
  void check(const Fetch& fetch) {
    check(fetch.address);
    const Scalar element = program_[fetch.address.buffer].scalar;
    require(!is_half(element) && element < Scalar::i32,
            "an index is never stored in a half type or a narrow signed one");
    bind(fetch.variable);
  }
  void check(const Number& number) const { check(number.index); }
  void check(const Constant&) const {}
  void check(const Compute& compute) const {
    const auto is_word = [&](ValueId value) { return program_[value].scalar == Scalar::u32; };
    const auto [a, b, c, d] = compute.operands;
    const bool gives_word = compute.op < Op::dot_bf16 || compute.op == Op::to_u32;
    require(compute.op < Op::bit_xor || gives_word == is_word(compute.result), "an operation suits its type");
    require(compute.op != Op::to_u32 || !is_word(a), "a conversion takes a real value");
    require((compute.op != Op::from_u32 && compute.op != Op::dot_bf16) ||
                (is_word(a) && program_[compute.result].scalar == Scalar::f32),
            "words become f32");
    require(!is_dot(compute.op) || (is_word(b) && c == compute.result), "a dot product of words adds to its result");
    require(!has_threads() || (!is_dot(compute.op) && compute.op != Op::pick_bytes),
            "threads keep one element in a lane");
    require(compute.op != Op::pick_bytes || program_[a].lanes >= 4, "bytes are picked among sixteen");
    require(compute.op != Op::select_words ||
                (is_word(a) && is_word(b) && program_[c] == program_[compute.result] && program_[d] == program_[c]),
            "words choose between values of the result's type");
  }
  void check(const Load& load) const {
    check_access(load.result, load);
    require(has_threads() || program_[load.address.buffer].scalar != Scalar::i64,
            "without threads, only a fetch reads an i64");
    require(!load.broadcast || load.count == 1, "a broadcast reads one element");
  }
  void check(const Store& store) const {
    check_access(store.value, store);
    require(program_[store.address.buffer].writable, "only writable buffers are written");
  }
  void check(const Shuffle& shuffle) const {
    require(std::ssize(shuffle.lanes) == program_[shuffle.result].lanes, "a shuffle names a source for every lane");
    const int lanes = std::min(program_[shuffle.operands[0]].lanes, program_[shuffle.operands[1]].lanes);
    require(!has_threads() || std::ranges::count(shuffle.operands, shuffle.result) == 0,
            "with threads, a shuffle does not read its result");
    for (const int lane : shuffle.lanes) require(0 <= lane && lane < 2 * lanes, "a shuffle reads its operands' lanes");
  }
  void check(const Prefetch& prefetch) const {
    check(prefetch.address);
    require(prefetch.cache_level == 1 || prefetch.cache_level == 2, "a prefetch is to level 1 or 2");
  }
  void check_tile(int tile) const {
    require(!has_threads() && 0 <= tile && tile < tile_count, "a task without threads has eight tiles");
  }
  void check(const TileMove& move) const {
    check_tile(move.tile);
    check(move.address);
    require(!move.is_store || program_[move.address.buffer].writable, "only writable buffers are written");
  }
  void check(const TileProduct& product) const {
    const auto [op, sums, a, b] = product;
    for (const int tile : {sums, a, b}) check_tile(tile);
    require((op == Op::dot_bytes || op == Op::dot_bf16) && sums != a && sums != b && a != b,
            "three different tiles take part in a product, of bytes or of bf16");
  }
  void check(const Barrier&) const { require(has_threads(), "only threads meet at a barrier"); }
  void check(const Copy& copy) const {
    check(copy.to);
    check(copy.from);
    for (const Condition& condition : copy.conditions) check(condition.index);
    require(is_shared(copy.to) && !is_shared(copy.from), "a copy goes from an argument to shared memory");
    require(program_[copy.to.buffer].scalar == program_[copy.from.buffer].scalar, "a copy keeps the type");
  }
  void check(const MatrixProduct& product) const {
    for (const Matrix* matrix : {&product.a, &product.b}) {
      check(matrix->first);
      const Scalar scalar = program_[matrix->first.buffer].scalar;
      const Scalar other = program_[product.a.first.buffer].scalar;
      require(is_shared(matrix->first) && arithmetic_of(scalar) == Scalar::f32 &&
                  (is_8_bit(scalar) ? is_8_bit(other) && matrix->depth_step == 1 : scalar == other),
              "matrices lie in shared memory, and are both f32, f16 or bf16, or else rows of bytes");
      require(matrix->rows % 16 == 0 && (matrix->row_step == 1 || matrix->depth_step == 1),
              "a matrix has 16 rows at a time, and a step of 1");
    }
    const Scalar sums = is_8_bit(program_[product.a.first.buffer].scalar) ? Scalar::u32 : Scalar::f32;
    const int threads = product.is_of_warpgroup ? warpgroup_threads : warp_threads;
    require(program_[product.result] == Type{sums, product.a.rows * product.b.rows / threads},
            "the threads' sums hold the product");
    for (const Matrix* matrix : {&product.a, &product.b}) {
      const int bytes = bytes_of(program_[matrix->first.buffer].scalar);
      require(filled_in_bulk_.contains(matrix->first.buffer) == product.is_of_warpgroup,
              "warpgroups read what bulk copies write, and nothing else");
      require(!product.is_of_warpgroup || (product.a.rows == 64 && (matrix->depth_step == 1 || bytes == 2) &&
                                           matrix->row_step * matrix->depth_step * bytes == line_bytes),
              "a warpgroup has 64 rows, and reads whole lines, which go along the depth unless they are of halves");
    }
  }
  void check(const BulkCopy& copy) {
    check(copy.to);
    for_each_index(copy, [&](const Index& index) { check(index); });
    const Buffer &to = program_[copy.to.buffer], &from = program_[copy.from.buffer];
    require(is_shared(copy.to) && from.argument != shared_memory && to.scalar == from.scalar,
            "a bulk copy goes from an argument to shared memory, and keeps the type");
    const int64_t steps = std::gcd(copy.to.offset.granularity(), copy.to.offset.constant());
    require(std::gcd(to.byte_offset, steps * bytes_of(to.scalar)) % (int64_t{8} * line_bytes) == 0 &&
                copy.from.lines % 8 == 0 && copy.from.lines <= most_lines,
            "a bulk copy writes eight lines at a time, and at most 256");
    require(is_within_limits(copy.from, from.scalar) && copy.starts.size() == copy.from.axes.size(),
            "a tensor map is within its limits, and has a start for each axis");
    filled_in_bulk_.insert(copy.to.buffer);
  }
  void check(const OpenRing& ring) const {
    require(has_threads() && ring.length <= longest_ring, "only threads have a ring, of at most 8 rounds");
  }
  void check(const Await& await) const { check(await.round); }

  const Program& program_;
  const Stage* stage_ = nullptr;
  std::vector<Scope> scopes_;        // by ValueId
  std::vector<Variable> variables_;  // bound here, outermost first
  std::set<BufferId> filled_in_bulk_;
};

}  // namespace

// They are those of the driver's tensor maps. The axes that wrap share 16 bits for each of their numbers.
bool is_within_limits(const TensorMap& map, Scalar scalar) {
  const int64_t rank = std::ssize(map.axes), most_stride = int64_t{1} << 36, most_extent = int64_t{1} << 30;
  if (rank < 2 || rank > 5 || map.axes[0].stride != 1 || map.axes[0].extent > most_extent) return false;
  const int64_t half = int64_t{1} << (16 / std::max<int64_t>(rank - 2, 1) - 1);
  return std::ranges::all_of(std::span(map.axes).subspan(1), [&](const TensorMap::Axis& axis) {
    const int64_t overhang = axis.count == 0 ? 0 : axis.first + (axis.count - 1) * axis.step - (axis.extent - 1);
    return axis.extent <= most_extent && Range{1, most_stride}.contains(axis.stride) &&
           axis.stride * bytes_of(scalar) % 16 == 0 && axis.step <= 8 && axis.most_shift < 2 * half &&
           Range{-half, half - 1}.contains(axis.first) && Range{-half, half - 1}.contains(overhang);
  });
}

void verify(const Program& program) {
  Verifier verifier(program);
  for (const Stage& stage : program.stages) verifier.check(stage);
}

}  // namespace cj::ir
