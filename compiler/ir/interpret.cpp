#include "compiler/ir/interpret.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/elements.h"

namespace cj::ir {
namespace {

template <class Real>
Real power_of_two(Real exponent) {
  if (std::isnan(exponent)) return exponent;
  if (exponent < std::numeric_limits<Real>::min_exponent - 1) return 0;
  return std::ldexp(Real{1}, static_cast<int>(std::min<Real>(exponent, std::numeric_limits<Real>::max_exponent)));
}

template <class Real>
Real apply(Op op, const std::array<double, 4>& operands) {
  const auto a = static_cast<Real>(operands[0]);
  const auto b = static_cast<Real>(operands[1]);
  const auto c = static_cast<Real>(operands[2]);
  const auto d = static_cast<Real>(operands[3]);
  switch (op) {
    case Op::copy: return a;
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
    case Op::select_equal: return a == b ? c : d;
    case Op::select_ousts: return a > b || std::isnan(a) ? c : d;
    case Op::select_less: break;
  }
  return a < b ? c : d;
}

class Interpreter {
 public:
  Interpreter(const Program& program, void* const* arguments)
      : program_(program), arguments_(arguments), variables_(program.ranges.size()) {
    size_t lanes = 0;
    for (const Type type : program.types) {
      first_lanes_.push_back(lanes);
      lanes += type.lanes;
    }
    lanes_.resize(lanes);
  }

  void bind(Variable variable, int64_t number) {
    if (!program_[variable].contains(number)) {
      fail(Fault::internal, "i{} = {} is outside its stated range", static_cast<int>(variable), number);
    }
    variables_[static_cast<int>(variable)] = number;
  }

  void run(const Block& block) {
    for (const Statement& statement : block) std::visit([&](const auto& node) { run(node); }, statement.node);
  }

 private:
  std::span<double> lanes_of(ValueId value) {
    return std::span(lanes_).subspan(first_lanes_[static_cast<int>(value)], program_[value].lanes);
  }
  bool is_single(ValueId value) const { return program_[value].scalar == Scalar::f32; }

  int64_t number_of(const Index& index) const {
    int64_t sum = index.constant();
    for (const auto& [variable, coefficient] : index.terms()) {
      sum = checked_add(sum, checked_multiply(coefficient, variables_[static_cast<int>(variable)]));
    }
    return sum;
  }

  void* locate(const Address& address, int count) const {
    const Buffer& buffer = program_[address.buffer];
    const int64_t offset = number_of(address.offset);
    if (offset < 0 || offset > buffer.elements - count) {
      fail(Fault::internal, "{} elements at {} lie outside {}[{}]", count, offset, buffer.name, buffer.elements);
    }
    return static_cast<char*>(arguments_[buffer.argument]) + buffer.byte_offset + offset * bytes_of(buffer.scalar);
  }

  void run(const Loop& loop) {
    const int64_t end = number_of(loop.end);
    for (int64_t i = number_of(loop.begin); i < end; ++i) {
      bind(loop.variable, i);
      run(loop.body);
    }
  }
  void run(const Guard& guard) { run(guard.range.contains(number_of(guard.index)) ? guard.inside : guard.outside); }
  void run(const Let& let) { bind(let.variable, evaluate(let.op, number_of(let.a), number_of(let.b))); }
  void run(const Constant& constant) {
    const double number = is_single(constant.result) ? static_cast<float>(constant.number) : constant.number;
    std::ranges::fill(lanes_of(constant.result), number);
  }
  void run(const Fetch& fetch) {
    const int64_t number = with_element_type(program_[fetch.address.buffer].scalar, [&](auto element) {
      std::memcpy(&element, locate(fetch.address, 1), sizeof element);
      const bool fits = std::is_integral_v<decltype(element)> || std::abs(static_cast<double>(element)) < 0x1p63;
      return fits ? static_cast<int64_t>(element) : Range().min;
    });
    bind(fetch.variable, std::clamp(number, program_[fetch.variable].min, program_[fetch.variable].max));
  }
  void run(const Number& node) {
    const int64_t number = number_of(node.index);
    std::ranges::fill(lanes_of(node.result),
                      is_single(node.result) ? static_cast<float>(number) : static_cast<double>(number));
  }
  void run(const Load& load) {
    const void* source = locate(load.address, load.count);
    const std::span<double> lanes = lanes_of(load.result);
    for (int i = 0; i < load.count; ++i) lanes[i] = read_element(program_[load.address.buffer].scalar, source, i);
    std::ranges::fill(lanes.subspan(load.count), load.broadcast ? double{lanes[0]} : 0.0);
  }
  void run(const Store& store) {
    void* destination = locate(store.address, store.count);
    for (int i = 0; i < store.count; ++i)
      write_element(program_[store.address.buffer].scalar, destination, i, lanes_of(store.value)[i]);
  }
  void run(const Compute& compute) {
    const std::span<double> result = lanes_of(compute.result);
    for (size_t lane = 0; lane < result.size(); ++lane) {
      std::array<double, 4> operands{};
      for (int i = 0; i < operand_count(compute.op); ++i) operands[i] = lanes_of(compute.operands[i])[lane];
      result[lane] =
          is_single(compute.result) ? apply<float>(compute.op, operands) : apply<double>(compute.op, operands);
    }
  }
  void run(const Shuffle& shuffle) {
    std::array<double, size_t{2} * max_lanes> sources{};
    double* const middle = std::ranges::copy(lanes_of(shuffle.operands[0]), sources.data()).out;
    std::ranges::copy(lanes_of(shuffle.operands[1]), middle);
    std::ranges::transform(shuffle.lanes, lanes_of(shuffle.result).begin(), [&](int lane) { return sources[lane]; });
  }
  void run(const Prefetch&) {}

  const Program& program_;
  void* const* arguments_;
  std::vector<int64_t> variables_;
  std::vector<size_t> first_lanes_;  // by ValueId, into lanes_
  std::vector<double> lanes_;        // a double holds every f32 exactly
};

}  // namespace

void interpret(const Program& program, const Stage& stage, void* const* arguments, int64_t task) {
  Interpreter interpreter(program, arguments);
  interpreter.bind(stage.task, task);
  interpreter.run(stage.body);
}

}  // namespace cj::ir
