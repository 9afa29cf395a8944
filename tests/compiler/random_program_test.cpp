// Random programs must mean the same before the passes, after them, and as machine code.
#include <bit>
#include <cmath>

#include "compiler/ir/builder.h"
#include "compiler/ir/print.h"
#include "compiler/passes/passes.h"
#include "runtime/jit/backends.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace ir;

constexpr int64_t elements = 512;

class Generator {
 public:
  Generator(int seed, const Target& target, bool fuses)
      : random_(seed), fuses_(fuses), picks_bytes_(target.picks_bytes) {
    type_.scalar = random_.one_in(2) ? Scalar::f32 : Scalar::f64;
    type_.lanes = std::max(target.vector_bytes / bytes_of(type_.scalar) >> random_.among<int>({0, 0, 0, 1, 2, 4}), 1);
  }

  Program generate() && {
    input_ = builder_.argument(0, "input", type_.scalar, elements, false);
    output_ = builder_.argument(1, "output", type_.scalar, elements, true);
    narrow_ = builder_.scratch("narrow", random_.one_in(2) ? Scalar::u8 : Scalar::f32, elements);
    integers_ = builder_.scratch("integers", Scalar::i64, elements);
    words_ = builder_.scratch("words", random_.among<Scalar>({Scalar::u8, Scalar::s8, Scalar::s16, Scalar::i32}), 128);
    builder_.stage("random", Phase::run, random_.between(1, 3), [&](const Index& task) {
      indices_.push_back(task);
      // Some programs keep more values alive than there are registers.
      for (int64_t i = random_.among<int64_t>({2, 8, 40}); i > 0; --i)
        values_.push_back(builder_.load(type_, place(input_)));
      block(0);
      for (const Value& value : values_) builder_.store(value, place(output_));
    });
    return std::move(builder_).finish();
  }

 private:
  Value value() { return random_.among(values_); }

  Index index() {
    Index sum = random_.between(-6, 6);
    for (int64_t i = random_.between(1, 3); i > 0; --i) sum.add(random_.among(indices_), random_.between(-3, 3));
    return sum;
  }

  Address place(const Address& buffer) {
    const Index offset = index();
    const Range range = builder_.range(offset);
    const int64_t room = elements - type_.lanes - (range.max - range.min);
    if (room < 0) return buffer + builder_.modulo(offset, elements - type_.lanes);
    return buffer + offset + (random_.between(0, room) - range.min);
  }

  void block(int depth) {
    const size_t values = values_.size(), indices = indices_.size();
    for (int64_t i = random_.between(3, 14); i > 0; --i) depth < 4 && random_.one_in(4) ? control(depth) : operation();
    if (depth == 0) return;
    builder_.store(values_.back(), place(output_), random_.between(1, type_.lanes));
    values_.resize(values);
    indices_.resize(indices);
  }

  void control(int depth) {
    const auto inner = [&] { block(depth + 1); };
    if (random_.one_in(2)) {
      const Index tested = index();
      const int64_t least = random_.between(-8, 4);
      const Range range{least, least + random_.between(0, 12)};
      return builder_.guard(tested, range, inner, random_.one_in(2) ? Builder::Body(inner) : Builder::Body());
    }
    const Index begin = random_.one_in(3) ? index() : Index(0);
    const Index trips = random_.one_in(3) ? builder_.min(index(), 4) : Index(random_.between(0, 9));
    const auto body = [&](const Index& variable) {
      indices_.push_back(variable);
      inner();
      indices_.pop_back();
    };
    builder_.loop(begin, begin + trips, body, random_.one_in(2));
  }

  void let() {
    const Index a = index();
    // A factor past 32 bits takes the emitter's wide forms.
    const int64_t scale = random_.one_in(5) ? 5'000'000'011 : 1;
    switch (random_.between(0, 4)) {
      case 4:
        return indices_.push_back(
            builder_.fetch(place(random_.among<Address>({integers_, narrow_, output_})), {-3, 9}));
      case 0: return indices_.push_back(builder_.divide(a * scale, random_.between(1, 7) * scale + 1));
      case 1: return indices_.push_back(builder_.modulo(a * scale, random_.between(1, 7)));
      case 2: return indices_.push_back(builder_.min(a, index()));
      default: return indices_.push_back(builder_.max(a, index()));
    }
  }

  Value shuffled() {
    const int lanes = type_.lanes;
    const int piece = std::min(lanes, 16 / bytes_of(type_.scalar));
    const int64_t pattern = random_.between(0, 3);
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) {
      picks[i] = static_cast<int>(random_.between(0, 2 * lanes - 1));
      if (pattern == 0) picks[i] = picks[i] / lanes * lanes + i;  // a blend
      if (pattern == 1)
        picks[i] = i >= piece ? picks[i - piece] + piece : picks[i] % piece + (2 * i >= piece ? lanes : 0);
      if (pattern == 2)
        picks[i] = i % piece != 0 ? picks[i - 1] + 1 : picks[i] % lanes / piece * piece + (2 * i >= lanes ? lanes : 0);
    }
    const Value first = value();
    return builder_.shuffle(first, value(), picks);
  }

  /// Some of it goes to a buffer of narrow integers, and something else comes back.
  Value through_memory(Value word) {
    const int lanes = word.type.lanes;
    const auto somewhere = [&] { return words_ + random_.between(0, 8); };
    random_.one_in(2) ? builder_.store(word, somewhere(), random_.between(1, lanes))
                      : builder_.store_raw(word, somewhere(), random_.between(1, lanes));
    switch (random_.between(0, 3)) {
      case 0: return builder_.broadcast(word.type, somewhere());
      case 1: return builder_.broadcast_raw(lanes, somewhere());
      case 2: return builder_.load_raw(lanes, somewhere(), random_.between(1, lanes));
      default: return builder_.load(word.type, somewhere(), random_.between(1, lanes));
    }
  }

  /// A remainder may have wide coefficients already.
  static Index spread(const Index& narrow) try { return narrow * 0x9E3779B9; } catch (const Overflow&) {
    return narrow;
  }

  Value hashed() {
    const Type words{Scalar::u32, type_.lanes};
    const Value seed = builder_.number(words, spread(index()));
    std::vector<int> picks(type_.lanes);
    for (int& pick : picks) pick = static_cast<int>(random_.between(0, 2 * type_.lanes - 1));
    Value word = builder_.shuffle(seed, builder_.number(words, random_.between(-9, 9)), picks);
    for (int i = 0; i < 3; ++i)
      word = builder_.compute(random_.among<Op>({Op::add, Op::subtract, Op::multiply, Op::bit_xor, Op::bit_and}), word,
                              random_.one_in(2) ? seed : like(word, 0xC2B2AE35));
    if (picks_bytes_ && type_.lanes >= 4 && random_.one_in(2))
      word = builder_.compute(Op::pick_bytes, word, word * 0x27D4EB2F);
    if (random_.one_in(2)) builder_.accumulate(word, through_memory(seed), through_memory(word), Op::dot_halves);
    const int64_t bits = random_.between(0, 31);
    const Value shift = random_.one_in(2) ? builder_.number(words, bits) : like(word, static_cast<double>(bits));
    const Value real = builder_.compute(Op::max, value() * 1e6, builder_.constant(type_, 0));
    const Value limit = builder_.compute(Op::to_u32, builder_.compute(Op::round, at_most(real, 0x1p24))) * 0x85EBCA6B;
    const Value shifted = builder_.compute(random_.one_in(2) ? Op::shift_right : Op::shift_left, word, shift),
                other = value();
    const Value chosen = random_.one_in(2) ? value() * other : value();
    return builder_.compute(Op::select_words, shifted, limit, chosen, random_.one_in(2) ? like(other, 0) : other);
  }

  Value computed() {
    const auto op = static_cast<Op>(random_.between(0, static_cast<int>(Op::select_evicts)));
    if (op == Op::multiply_add && !fuses_) return loaded();
    if ((Op::bit_xor <= op && op <= Op::dot_bf16) || op == Op::to_u32 || op == Op::from_u32 || op == Op::select_words)
      return hashed();
    std::array<Value, 4> operands;
    for (int i = 0; i < operand_count(op); ++i) operands[i] = random_.one_in(4) ? loaded() : value();
    if (op == Op::power_of_two) {
      const Value low = builder_.compute(Op::max, operands[0], like(operands[0], -9));  // and no NaN
      operands[0] = builder_.compute(Op::round, at_most(low, 9));
    }
    if (op == Op::exponent)
      operands[0] = at_most(builder_.compute(Op::max, operands[0], like(operands[0], 1e-30)), 1e30);
    if (op >= Op::select_less && random_.one_in(2)) {  // the forms that the back end fuses or shares
      if (random_.one_in(2))
        values_.push_back(builder_.compute(op, operands[0], operands[1], operands[3], operands[2]));
      operands[2] = builder_.compute(random_.one_in(2) ? Op::add : Op::max, operands[3], operands[2]);
    }
    if (op >= Op::select_less && random_.one_in(3)) {
      const int64_t zero = random_.between(2, 3);
      if (random_.one_in(2)) operands[5 - zero] = operands[5 - zero] * operands[zero];
      operands[zero] = like(operands[0], 0);
    }
    return builder_.compute(op, operands[0], operands[1], operands[2], operands[3]);
  }

  Value loaded() {
    const Address address = place(random_.among<Address>({output_, narrow_, input_, input_}));
    switch (random_.between(0, 4)) {
      case 4: return builder_.number(type_, index());
      case 0: return builder_.broadcast(type_, address);
      case 1: return builder_.load(type_, address, random_.between(1, type_.lanes));
      case 2: return builder_.constant(type_, static_cast<double>(random_.between(-3, 3)) / 2);
      default: return builder_.load(type_, address);
    }
  }

  void store_integers(Value a) {
    const bool is_long = type_.scalar == Scalar::f64 && random_.one_in(2);
    const Value low = builder_.compute(Op::max, a * 40, like(a, is_long ? -1e12 : 0));  // and no NaN
    const Value whole = builder_.compute(Op::round, at_most(low, is_long ? 1e12 : 255));
    const Address address = place(is_long ? integers_ : narrow_);
    builder_.store(whole, address, random_.between(1, type_.lanes));
  }

  void operation() {
    const Value a = value(), b = value();
    switch (random_.between(0, 10)) {
      case 10: return store_integers(a);
      case 0: return let();
      case 1: return values_.push_back(loaded());
      case 2: return values_.push_back(shuffled());
      case 3: return builder_.assign(a, random_.one_in(3) ? b : computed());
      case 4:
        return fuses_ ? builder_.accumulate(a, b, random_.one_in(2) ? loaded() : value()) : builder_.assign(a, a + b);
      case 5: return builder_.store(a, place(output_));
      case 6: return builder_.prefetch(input_ + index() * 1000, static_cast<int>(random_.between(1, 2)));
      default: return values_.push_back(computed());
    }
  }

  Random random_;
  bool fuses_;  // else a multiply-add rounds twice, unlike the interpreter's
  bool picks_bytes_;
  Builder builder_{2};
  Type type_;
  Address input_, output_, narrow_, integers_, words_;
  std::vector<Value> values_;
  std::vector<Index> indices_;
};

/// As bits, with all NaNs alike.
template <class Number>
std::vector<std::uint64_t> output_of(const Program& program, const Options& options) {
  std::vector<Number> input(elements), output(elements, 1);
  for (int i = 0; i < elements; ++i) input[i] = static_cast<Number>(2 * std::sin(i));
  std::vector<std::uint64_t> scratch(2 * elements, 0x3f0102033e040506);
  const std::array<void*, 3> arguments{input.data(), output.data(), scratch.data()};
  const auto code = cpu_executable(program, options, "random");
  for (int64_t task = 0; task < program.stages[0].tasks; ++task) code->run_task(0, arguments.data(), task);
  std::vector<std::uint64_t> bits(elements);
  std::ranges::transform(output, bits.begin(),
                         [](double x) { return std::bit_cast<std::uint64_t>(std::isnan(x) ? NAN : x); });
  bits.insert(bits.end(), scratch.begin(), scratch.end());
  return bits;
}

class RandomPrograms : public ::testing::TestWithParam<std::string> {};

TEST_P(RandomPrograms, AgreeWithTheInterpreter) {
  const Options options = parse_options(GetParam()), interpreter{Backend::interpreter};
  for (int seed = 0; seed < (options.backend == Backend::llvm ? cases(100, 2000) : cases(1500, 20000)); ++seed) {
    const Program program = Generator(seed, options.target, options.cpu_isa != Isa::x86_64).generate();
    const auto run = program.buffers[0].scalar == Scalar::f32 ? output_of<float> : output_of<double>;
    const auto expected = run(program, interpreter);
    const Program lowered = passes::lower(program);
    ASSERT_EQ(run(lowered, interpreter), expected) << "passes, seed " << seed << '\n' << to_string(program);
    ASSERT_EQ(run(lowered, options), expected) << "seed " << seed << '\n' << to_string(lowered);
  }
}

INSTANTIATE_TEST_SUITE_P(Native, RandomPrograms, ::testing::ValuesIn(native_options()));

}  // namespace
}  // namespace cj::test
