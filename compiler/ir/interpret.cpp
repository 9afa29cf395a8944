#include "compiler/ir/interpret.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <limits>
#include <numeric>
#include <optional>

#include "compiler/ir/elements.h"
#include "compiler/ir/walk.h"

namespace cj::ir {
namespace {

template <class Real>
Real power_of_two(Real exponent) {
  if (std::isnan(exponent)) return exponent;
  if (exponent < std::numeric_limits<Real>::min_exponent - 1) return 0;
  return std::ldexp(Real{1}, static_cast<int>(std::min<Real>(exponent, std::numeric_limits<Real>::max_exponent)));
}

std::int32_t as_signed(double word) { return static_cast<std::int32_t>(static_cast<std::uint32_t>(word)); }

float dot_bf16(const std::array<double, 4>& operands) {
  const auto flushed = [](float number) { return std::fpclassify(number) == FP_SUBNORMAL ? number * 0 : number; };
  const auto half = [&](double word, int number) {
    return flushed(std::bit_cast<float>(static_cast<std::uint32_t>(word) >> 16 * number << 16));
  };
  float sum = flushed(static_cast<float>(operands[2]));
  for (const int number : {1, 0}) sum = flushed(std::fma(half(operands[0], number), half(operands[1], number), sum));
  return sum;
}

template <class A, class B>
std::uint32_t dot(std::uint32_t a, std::uint32_t b, double earlier) {
  auto sum = static_cast<std::uint32_t>(earlier);
  for (size_t shift = 0; shift < 32; shift += 8 * sizeof(A))
    sum += static_cast<std::uint32_t>(static_cast<A>(a >> shift) * static_cast<B>(b >> shift));
  return sum;
}

template <class Real>
Real apply(Op op, const std::array<double, 4>& operands) {
  const auto a = static_cast<Real>(operands[0]);
  const auto b = static_cast<Real>(operands[1]);
  const auto c = static_cast<Real>(operands[2]);
  const auto d = static_cast<Real>(operands[3]);
  switch (op) {
    case Op::copy: return a;
    case Op::to_u32:
    case Op::bit_xor:
    case Op::bit_and:
    case Op::shift_left:
    case Op::shift_right:
    case Op::pick_bytes:
    case Op::dot_halves:
    case Op::dot_bytes:
    case Op::dot_signed_bytes: fail(Fault::internal, "a real value has no bits");
    case Op::dot_bf16: return dot_bf16(operands);
    case Op::from_u32: return static_cast<Real>(as_signed(operands[0]));
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::min: return a < b ? a : b;
    case Op::max: return a > b ? a : b;
    case Op::multiply_add: return std::fma(a, b, c);
    case Op::round: return std::nearbyint(a);
    case Op::power_of_two: return power_of_two(a);
    case Op::exponent: return std::logb(a);
    case Op::square_root: return std::sqrt(a);
    case Op::select_words: return as_signed(operands[0]) < as_signed(operands[1]) ? c : d;
    case Op::select_equal: return a == b ? c : d;
    case Op::select_evicts: return a > b || std::isnan(a) ? c : d;
    case Op::select_less: break;
  }
  return a < b ? c : d;
}

std::uint32_t apply_to_u32(Op op, const std::array<double, 4>& operands) {
  const auto a = static_cast<std::uint32_t>(static_cast<int64_t>(operands[0])),
             b = static_cast<std::uint32_t>(operands[1]);
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_and: return a & b;
    case Op::shift_left: return a << b;
    case Op::shift_right: return a >> b;
    case Op::dot_halves: return dot<std::int16_t, std::int16_t>(a, b, operands[2]);
    case Op::dot_bytes: return dot<std::uint8_t, std::int8_t>(a, b, operands[2]);
    case Op::dot_signed_bytes: return dot<std::int8_t, std::int8_t>(a, b, operands[2]);
    default: return a;
  }
}

void pick_bytes(std::span<double> result, const std::vector<double>& words, std::span<const double> picks) {
  for (size_t lane = 0; lane < result.size(); ++lane) {
    std::uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const std::uint32_t pick = static_cast<std::uint32_t>(picks[lane]) >> shift;
      const auto source = static_cast<std::uint32_t>(words[lane / 4 * 4 + pick / 4 % 4]);
      if ((pick & 0x80) == 0) word |= (source >> pick % 4 * 8 & 0xff) << shift;
    }
    result[lane] = word;
  }
}

using Tile = std::array<std::array<std::uint32_t, tile_row_bytes / 4>, tile_rows>;

void add_product(Op op, Tile& sums, const Tile& a, const Tile& b) {
  for (size_t i = 0; i < sums.size(); ++i) {
    for (size_t k = 0; k < b.size(); ++k) {
      for (size_t j = 0; std::uint32_t& sum : sums[i]) {
        const std::uint32_t first = a[i][k], second = b[k][j++];
        sum = op == Op::dot_bytes
                  ? dot<std::uint8_t, std::int8_t>(first, second, sum)
                  : std::bit_cast<std::uint32_t>(
                        dot_bf16({static_cast<double>(first), static_cast<double>(second), std::bit_cast<float>(sum)}));
      }
    }
  }
}

/// What the threads of a task have in common.
struct Task {
  const Program& program;
  void* const* arguments;
  std::vector<char> shared;
  std::vector<size_t> first_lanes{0};  // by ValueId, and then the end
  std::array<Tile, tile_count> tiles{};
};

/// Runs single statements, other than loops and guards.
class Thread {
 public:
  Thread(Task& task, int64_t number)
      : task_(task),
        program_(task.program),
        number_(number),
        variables_(program_.ranges.size()),
        lanes_(task.first_lanes.back()) {}

  void bind(Variable variable, int64_t number) {
    if (!program_[variable].contains(number)) {
      fail(Fault::internal, "i{} = {} is outside its stated range", static_cast<int>(variable), number);
    }
    variables_[static_cast<int>(variable)] = number;
  }

  int64_t number_of(const Index& index) const {
    int64_t sum = index.constant();
    for (const auto& [variable, coefficient] : index.terms()) {
      sum = checked_add(sum, checked_multiply(coefficient, variables_[static_cast<int>(variable)]));
    }
    return sum;
  }

  bool holds(const Index& index, Range range) const { return range.contains(number_of(index)); }

  void* locate(const Address& address, int count) const {
    const Buffer& buffer = program_[address.buffer];
    const int64_t offset = number_of(address.offset);
    if (offset < 0 || offset > buffer.elements - count) {
      fail(Fault::internal, "{} elements at {} lie outside {}[{}]", count, offset, buffer.name, buffer.elements);
    }
    void* const memory = buffer.argument == shared_memory ? task_.shared.data() : task_.arguments[buffer.argument];
    return static_cast<char*>(memory) + buffer.byte_offset + offset * bytes_of(buffer.scalar);
  }

  void run(const Let& let) { bind(let.variable, evaluate(let.op, number_of(let.a), number_of(let.b))); }
  void run(const Constant& constant) {
    const double number = is_single(constant.result) ? static_cast<float>(constant.number) : constant.number;
    std::ranges::fill(lanes_of(constant.result), number);
  }
  void run(const Fetch& fetch) {
    const int64_t number = with_element_type(program_[fetch.address.buffer].scalar, [&](auto element) {
      std::memcpy(&element, locate(fetch.address, 1), sizeof element);
      if constexpr (std::is_integral_v<decltype(element)>) return static_cast<int64_t>(element);
      const auto real = static_cast<double>(element);
      return std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : Range().min;
    });
    const Range range = program_[fetch.variable];
    bind(fetch.variable, fetch.is_trusted ? number : std::clamp(number, range.min, range.max));
  }
  void run(const Number& node) {
    const int64_t number = number_of(node.index);
    std::ranges::fill(lanes_of(node.result), is_single(node.result)
                                                 ? static_cast<float>(number)
                                                 : constant_of(program_[node.result].scalar, number));
  }
  void run(const Load& load) {
    const void* source = locate(load.address, elements_of(load));
    const Scalar stored = stored_type(program_, load);
    const std::span<double> lanes = lanes_of(load.result);
    for (int i = 0; i < load.count; ++i) {
      lanes[i] = read_element(stored, source, i);
      if (is_single(load.result)) lanes[i] = static_cast<float>(lanes[i]);
      if (is_word(load.result)) lanes[i] = constant_of(Scalar::u32, static_cast<int64_t>(lanes[i]));
    }
    std::ranges::fill(lanes.subspan(load.count), load.broadcast ? double{lanes[0]} : 0.0);
  }
  void run(const Store& store) {
    char* const destination = static_cast<char*>(locate(store.address, elements_of(store)));
    const Scalar stored = stored_type(program_, store);
    for (int64_t i = 0; i < store.count; ++i) {
      const double number = lanes_of(store.value)[i];
      if (is_word(store.value)) {
        const auto word = static_cast<std::uint32_t>(number);
        std::memcpy(destination + i * bytes_of(stored), &word, bytes_of(stored));
      } else {
        write_element(stored, destination, i, number);
      }
    }
  }
  void run(const Compute& compute) {
    const std::span<double> result = lanes_of(compute.result);
    if (compute.op == Op::pick_bytes) {
      const std::span<double> words = lanes_of(compute.operands[0]);
      return pick_bytes(result, {words.begin(), words.end()}, lanes_of(compute.operands[1]));
    }
    for (size_t lane = 0; lane < result.size(); ++lane) {
      std::array<double, 4> operands{};
      for (int i = 0; i < operand_count(compute.op); ++i) operands[i] = lanes_of(compute.operands[i])[lane];
      switch (program_[compute.result].scalar) {
        case Scalar::f32: result[lane] = apply<float>(compute.op, operands); break;
        case Scalar::f64: result[lane] = apply<double>(compute.op, operands); break;
        default: result[lane] = apply_to_u32(compute.op, operands);
      }
    }
  }
  void run(const Shuffle& shuffle) {
    std::array<double, size_t{2} * max_lanes> sources{};
    double* const middle = std::ranges::copy(lanes_of(shuffle.operands[0]), sources.data()).out;
    std::ranges::copy(lanes_of(shuffle.operands[1]), middle);
    std::ranges::transform(shuffle.lanes, lanes_of(shuffle.result).begin(), [&](int lane) { return sources[lane]; });
  }
  void run(const Prefetch&) {}
  void run(const TileMove& move) {
    const int elements = tile_row_bytes / bytes_of(program_[move.address.buffer].scalar);
    for (int64_t i = 0; auto& row : task_.tiles.at(move.tile)) {
      void* const memory = locate(move.address + i++ * move.row_step, elements);
      move.is_store ? std::memcpy(memory, row.data(), sizeof row) : std::memcpy(row.data(), memory, sizeof row);
    }
  }
  void run(const TileProduct& product) {
    add_product(product.op, task_.tiles.at(product.sums), task_.tiles.at(product.a), task_.tiles.at(product.b));
  }
  void run(const Barrier&) {}
  void run(const Copy& copy) {
    const size_t bytes = copy.count * bytes_of(program_[copy.to.buffer].scalar);
    const bool reads =
        std::ranges::all_of(copy.conditions, [&](const Condition& one) { return holds(one.index, one.range); });
    void* const to = locate(copy.to, copy.count);
    reads ? std::memcpy(to, locate(copy.from, copy.count), bytes) : std::memset(to, 0, bytes);
  }
  void run(const MatrixProduct& product) {
    const int64_t depth = matrix_depth_bytes / bytes_of(program_[product.a.first.buffer].scalar);
    const int64_t across = product.b.rows / 8, place = number_ % warp_threads;
    const int64_t first_row = product.is_of_warpgroup ? number_ % warpgroup_threads / warp_threads * 16 : 0;
    for (int64_t lane = 0; double& sum : lanes_of(product.result)) {
      const std::vector<float> a = row_of(product.a, first_row + lane / 2 / across * 8 + place / 4, depth);
      const std::vector<float> b = row_of(product.b, lane / 2 % across * 8 + place % 4 * 2 + lane % 2, depth);
      const double total = std::inner_product(a.begin(), a.end(), b.begin(), sum);
      sum = is_word(product.result) ? constant_of(Scalar::u32, static_cast<int64_t>(total)) : static_cast<float>(total);
      ++lane;
    }
  }
  void run(const BulkCopy& copy) {
    if (number_ > 0) return;
    const Scalar scalar = program_[copy.to.buffer].scalar;
    const int length = line_bytes / bytes_of(scalar);
    for (int64_t line = 0; line < copy.from.lines; ++line) {
      void* const to = std::memset(locate(copy.to + line * length, length), 0, line_bytes);
      const std::optional<int64_t> offset = offset_of_line(copy, line);
      for (int64_t i = 0, place = number_of(copy.starts[0].place); offset && i < length; ++i, ++place) {
        if (place < 0 || place >= copy.from.axes[0].extent) continue;
        const double element = read_element(scalar, locate({copy.from.buffer, *offset + place}, 1), 0);
        write_element(scalar, to, i, scalar == Scalar::f32 ? round_to_tf32(static_cast<float>(element)) : element);
      }
    }
  }
  void run(const OpenRing&) {}
  void run(const Await&) {}

 private:
  std::span<double> lanes_of(ValueId value) {
    return std::span(lanes_).subspan(task_.first_lanes[static_cast<int>(value)], program_[value].lanes);
  }
  template <class Access>
  int elements_of(const Access& access) const {
    return access.count * bytes_of(stored_type(program_, access)) / bytes_of(program_[access.address.buffer].scalar);
  }
  bool is_word(ValueId value) const { return program_[value].scalar == Scalar::u32; }
  bool is_single(ValueId value) const { return program_[value].scalar == Scalar::f32; }

  /// Nothing if it lies outside.
  std::optional<int64_t> offset_of_line(const BulkCopy& copy, int64_t line) const {
    int64_t offset = copy.from.offset, carry = line;
    for (size_t i = 1; i < copy.starts.size(); ++i) {
      const TensorMap::Axis& axis = copy.from.axes[i];
      const int64_t number = number_of(copy.starts[i].place) + carry, count = axis.count > 0 ? axis.count : INT64_MAX;
      const int64_t place = axis.first + number % count * axis.step + number_of(copy.starts[i].shift);
      if (place < 0 || place >= axis.extent) return std::nullopt;
      offset += place * axis.stride;
      carry = number / count;
    }
    return offset;
  }

  std::vector<float> row_of(const Matrix& matrix, int64_t row, int64_t depth) const {
    const Scalar scalar = program_[matrix.first.buffer].scalar;
    const int64_t block = matrix.block_step == 0 ? matrix.rows : matrix.depth_step;
    const void* first = locate(matrix.first + (row / block * matrix.block_step + row % block * matrix.row_step),
                               static_cast<int>(depth - 1) * matrix.depth_step + 1);
    std::vector<float> elements(depth);
    const float factor = scalar == Scalar::f32 && !matrix.is_nudged ? tf32_nudge : 1;
    for (int64_t i = 0; i < depth; ++i) {
      const double element = read_element(scalar, first, i * matrix.depth_step);
      elements[i] = cut_to_tf32(static_cast<float>(element) * factor);
    }
    return elements;
  }

  Task& task_;
  const Program& program_;
  int64_t number_;
  std::vector<int64_t> variables_;
  std::vector<double> lanes_;  // a double holds every f32 exactly
};

/// Threads take each statement together, so barriers have nothing to do.
void run_block(const Block& block, const std::vector<Thread*>& threads);

void run_together(const Loop& loop, std::vector<Thread*> threads) {
  for (int64_t trip = 0; !threads.empty(); ++trip) {
    std::erase_if(threads, [&](const Thread* thread) {
      return thread->number_of(loop.begin) + trip >= thread->number_of(loop.end);
    });
    for (Thread* thread : threads) thread->bind(loop.variable, thread->number_of(loop.begin) + trip);
    run_block(loop.body, threads);
  }
}

void run_together(const Guard& guard, const std::vector<Thread*>& threads) {
  std::vector<Thread*> inside, outside;
  for (Thread* thread : threads) (thread->holds(guard.index, guard.range) ? inside : outside).push_back(thread);
  run_block(guard.inside, inside);
  run_block(guard.outside, outside);
}

template <class Node>
void run_together(const Node& node, const std::vector<Thread*>& threads) {
  for (Thread* thread : threads) thread->run(node);
}

void run_block(const Block& block, const std::vector<Thread*>& threads) {
  if (threads.empty()) return;
  for (const Statement& statement : block)
    std::visit([&](const auto& node) { run_together(node, threads); }, statement.node);
}

}  // namespace

void interpret(const Program& program, const Stage& stage, void* const* arguments, int64_t task) {
  constexpr char not_a_number = -1;
  Task common{program, arguments,
              std::vector<char>(stage.threads > 0 ? shared_bytes(program, stage) : 0, not_a_number)};
  for (const Type type : program.types) common.first_lanes.push_back(common.first_lanes.back() + type.lanes);
  std::deque<Thread> threads;
  std::vector<Thread*> all;
  for (int64_t number = 0; number < std::max<int64_t>(stage.threads, 1); ++number) {
    all.push_back(&threads.emplace_back(common, number));
    all.back()->bind(stage.task, task);
    if (stage.threads > 0) all.back()->bind(stage.thread, number);
  }
  run_block(stage.body, all);
}

}  // namespace cj::ir
