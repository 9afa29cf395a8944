// Instructions on registers, as the PTX manual defines them.
#include <algorithm>
#include <cmath>

#include "tests/simulator/tensor_map.h"
#include "tests/simulator/warp.h"

namespace cj::simulator {
namespace {

using std::int64_t;
using std::uint32_t;
using std::uint64_t;
using Integers = Lanes<int64_t>;
constexpr Type word{'u', 32}, flag{'u', 1};

/// `compute` takes one lane of each source. Lanes that are off compute too, on whatever they hold.
template <size_t count, class Compute>
Handler on_integers(const Instruction& instruction, const std::array<Type, count>& types, Compute compute) {
  if (instruction.operands.size() != count + 1) instruction.reject();
  return [operands = instruction.operands, types, compute](Warp& warp, Mask mask) {
    [&]<size_t... source>(std::index_sequence<source...>) {
      const std::array<Integers, count> sources{warp.integers(operands[source + 1], types[source])...};
      Integers results;
      for (int i = 0; i < lanes; ++i) results[i] = static_cast<int64_t>(compute(sources[source][i]...));
      warp.set(operands[0], results, mask);
    }(std::make_index_sequence<count>());
  };
}

/// A double has enough digits that an f32 sum, product, quotient or root is still rounded correctly.
template <size_t count, class Compute>
Handler on_reals(const Instruction& instruction, Compute compute) {
  if (instruction.operands.size() != count + 1) instruction.reject();
  return [operands = instruction.operands, type = type_of(instruction), compute](Warp& warp, Mask mask) {
    [&]<size_t... source>(std::index_sequence<source...>) {
      const std::array<Lanes<double>, count> sources{warp.reals(operands[source + 1], type)...};
      Lanes<double> results;
      for (int i = 0; i < lanes; ++i) results[i] = compute(sources[source][i]...);
      warp.set(operands[0], results, type, mask);
    }(std::make_index_sequence<count>());
  };
}

double real_of(int64_t bits, Type type) {
  return type.bits == 64 ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<uint32_t>(bits));
}
int64_t bits_of(double number, Type type) {
  return type.bits == 64 ? std::bit_cast<int64_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number));
}

Handler real_arithmetic(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  expect_modifiers(instruction, {"rn"});
  if (name == "fma" && type_of(instruction).bits == 32) {
    return [operands = instruction.operands](Warp& warp, Mask mask) {
      const auto source = [&](int number, int lane) {
        return std::bit_cast<float>(warp.slots[operands[number].slot][lane]);
      };
      Lanes<uint32_t> results;
      for (int i = 0; i < lanes; ++i)
        results[i] = std::bit_cast<uint32_t>(std::fma(source(1, i), source(2, i), source(3, i)));
      warp.set(operands[0].slot, results, mask);
    };
  }
  if (name == "fma") return on_reals<3>(instruction, [](double a, double b, double c) { return std::fma(a, b, c); });
  if (name == "add") return on_reals<2>(instruction, std::plus());
  if (name == "sub") return on_reals<2>(instruction, std::minus());
  if (name == "mul") return on_reals<2>(instruction, std::multiplies());
  if (name == "div") return on_reals<2>(instruction, std::divides());
  if (name == "min") return on_reals<2>(instruction, [](double a, double b) { return std::fmin(a, b); });
  if (name == "max") return on_reals<2>(instruction, [](double a, double b) { return std::fmax(a, b); });
  if (name == "neg") return on_reals<1>(instruction, std::negate());
  if (name == "abs") return on_reals<1>(instruction, [](double a) { return std::abs(a); });
  if (name == "rcp") return on_reals<1>(instruction, [](double a) { return 1 / a; });
  if (name == "sqrt") return on_reals<1>(instruction, [](double a) { return std::sqrt(a); });
  return {};
}

Handler product(const Instruction& instruction) {
  const Type type = type_of(instruction), sum{type.kind, instruction.has("wide") ? 2 * type.bits : type.bits};
  if (!instruction.has("hi")) {
    if (instruction.words[0] == "mul")
      return on_integers(instruction, std::array{type, type}, std::multiplies<uint64_t>());
    return on_integers(instruction, std::array{type, type, sum},
                       [](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; });
  }
  return on_integers(instruction, std::array{type, type}, [type](int64_t a, int64_t b) {
    const auto extended = [&](int64_t number) {
      return type.is_signed() ? static_cast<__uint128_t>(number) : static_cast<uint64_t>(number);
    };
    return extended(a) * extended(b) >> type.bits;
  });
}

/// The compiler finds these in the digits of an index. b holds bytes, and a holds two or four pieces.
Handler dot_product(const Instruction& instruction) {
  const int pieces = instruction.words[0] == "dp2a" ? 2 : 4, first_byte = instruction.has("hi") ? 2 : 0;
  const Type left{type_of(instruction, 1).kind, 32 / pieces}, right{type_of(instruction).kind, 8};
  return on_integers(instruction, std::array{word, word, word}, [=](int64_t a, int64_t b, int64_t sum) {
    const auto piece = [](int64_t bits, int number, Type type) {
      const int64_t size = int64_t{1} << type.bits, value = bits >> (number * type.bits) & (size - 1);
      return type.is_signed() && value >= size / 2 ? value - size : value;
    };
    for (int i = 0; i < pieces; ++i) sum += piece(a, i, left) * piece(b, first_byte + i, right);
    return sum;
  });
}

Handler bit_arithmetic(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  const Type type = type_of(instruction);
  const std::array two{type, type}, shifted{type, word};
  if (name == "and") return on_integers(instruction, two, std::bit_and());
  if (name == "or") return on_integers(instruction, two, std::bit_or());
  if (name == "xor") return on_integers(instruction, two, std::bit_xor());
  if (name == "not") return on_integers(instruction, std::array{type}, std::bit_not());
  if (name == "shl")
    return on_integers(instruction, shifted, [](uint64_t a, int64_t by) { return by < 64 ? a << by : 0; });
  if (name == "shr" && type.is_signed())
    return on_integers(instruction, shifted, [](int64_t a, int64_t by) { return a >> std::min<int64_t>(by, 63); });
  if (name == "shr")
    return on_integers(instruction, shifted, [](uint64_t a, int64_t by) { return by < 64 ? a >> by : 0; });
  const auto ones = [](int64_t count) {
    return (count & 255) < 64 ? (uint64_t{1} << (count & 255)) - 1 : ~uint64_t{0};
  };
  if (name == "bfe" && !type.is_signed()) {
    return on_integers(instruction, std::array{type, word, word},
                       [=](uint64_t a, int64_t at, int64_t count) { return a >> (at & 63) & ones(count); });
  }
  if (name == "bfi") {
    return on_integers(instruction, std::array{type, type, word, word},
                       [=](uint64_t a, uint64_t b, int64_t at, int64_t count) {
                         return (b & ~(ones(count) << (at & 63))) | (a & ones(count)) << (at & 63);
                       });
  }
  if (name != "prmt") return {};
  return on_integers(instruction, std::array{word, word, word}, [](uint64_t a, uint64_t b, uint64_t picks) {
    uint64_t result = 0;
    for (int i = 0; i < 4; ++i, picks >>= 4) {
      const uint64_t byte = (b << 32 | a) >> (8 * (picks & 7)) & 255;
      result |= ((picks & 8) == 0 ? byte : byte / 128 * 255) << (8 * i);
    }
    return result;
  });
}

Handler integer_arithmetic(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  expect_modifiers(instruction, {"lo", "hi", "wide"});
  const Type type = type_of(instruction);
  const std::array two{type, type};
  const auto is_less = [type](int64_t a, int64_t b) {
    return type.is_signed() ? a < b : static_cast<uint64_t>(a) < static_cast<uint64_t>(b);
  };
  const auto quotient = [type](int64_t a, int64_t b) -> uint64_t {
    if (b == 0 || (b == -1 && type.is_signed())) return -static_cast<uint64_t>(a);
    return type.is_signed() ? a / b : static_cast<uint64_t>(a) / static_cast<uint64_t>(b);
  };
  if (name == "add") return on_integers(instruction, two, std::plus<uint64_t>());
  if (name == "sub") return on_integers(instruction, two, std::minus<uint64_t>());
  if (name == "mul" || name == "mad") return product(instruction);
  if (name == "dp2a" || name == "dp4a") return dot_product(instruction);
  if (name == "div") return on_integers(instruction, two, quotient);
  if (name == "rem") return on_integers(instruction, two, [=](int64_t a, int64_t b) { return a - quotient(a, b) * b; });
  if (name == "min") return on_integers(instruction, two, [=](int64_t a, int64_t b) { return is_less(a, b) ? a : b; });
  if (name == "max") return on_integers(instruction, two, [=](int64_t a, int64_t b) { return is_less(a, b) ? b : a; });
  if (name == "neg") return on_integers(instruction, std::array{type}, std::negate<uint64_t>());
  return bit_arithmetic(instruction);
}

Handler comparison(const Instruction& instruction) {
  // Whether each holds if the first is less, equal, greater, or unordered: bits 0 to 3.
  static const std::map<std::string, int> outcomes{{"lt", 1},   {"eq", 2},   {"le", 3},   {"gt", 4},  {"ne", 5},
                                                   {"ge", 6},   {"num", 7},  {"nan", 8},  {"ltu", 9}, {"equ", 10},
                                                   {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  if (instruction.words.size() != 3 || !outcomes.contains(instruction.words[1])) instruction.reject();
  const Type type = type_of(instruction);
  const auto holds = [table = outcomes.at(instruction.words[1])](auto a, auto b) {
    return table >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1;
  };
  const std::array two{type, type};
  if (type.is_real())
    return on_integers(instruction, two,
                       [=](int64_t a, int64_t b) { return holds(real_of(a, type), real_of(b, type)); });
  return type.is_signed() ? on_integers(instruction, two, holds)
                          : on_integers(instruction, two, [=](uint64_t a, uint64_t b) { return holds(a, b); });
}

// The half types are the compiler's and bit arithmetic here, so that they share nothing with the library's.
Handler conversion(const Instruction& instruction) {
  expect_modifiers(instruction, {"rn", "rni", "rzi"});
  const Type to = type_of(instruction, 1), from = type_of(instruction);
  const std::string& result = instruction.words.end()[-2];
  const auto convert = [&](auto compute) { return on_integers(instruction, std::array{from}, compute); };
  if (instruction.words.back() == "f16")
    return convert([=](int64_t a) { return bits_of(std::bit_cast<_Float16>(static_cast<std::uint16_t>(a)), to); });
  if (instruction.words.back() == "bf16") instruction.reject();
  if (result == "f16")
    return convert([=](int64_t a) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(real_of(a, from))); });
  if (result == "tf32") return convert([](int64_t a) { return rounded_to_tf32(a); });
  if (result == "bf16")
    return convert(
        [=](int64_t a) { return std::isnan(real_of(a, from)) ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16; });
  if (!from.is_real() && !to.is_real()) {
    const int spare = 64 - to.bits;
    return convert(
        [=](uint64_t a) { return to.is_signed() ? static_cast<int64_t>(a << spare) >> spare : a << spare >> spare; });
  }
  if (!from.is_real()) {
    return convert([=](int64_t a) {
      const long double exact = from.is_signed() ? static_cast<long double>(a) : static_cast<uint64_t>(a);
      return bits_of(to.bits == 32 ? static_cast<float>(exact) : static_cast<double>(exact), to);
    });
  }
  return convert([=, to_nearest = instruction.has("rni"), to_zero = instruction.has("rzi")](int64_t a) -> int64_t {
    const double number = to_nearest ? std::nearbyint(real_of(a, from))
                          : to_zero  ? std::trunc(real_of(a, from))
                                     : real_of(a, from);
    if (to.is_real()) return bits_of(number, to);
    const long double end = std::ldexp(1.0L, to.bits - (to.is_signed() ? 1 : 0));
    return std::isnan(number) ? 0
                              : static_cast<int64_t>(static_cast<__int128_t>(
                                    std::clamp<long double>(number, to.is_signed() ? -end : 0, end - 1)));
  });
}

/// It may also pack several registers into one, or the reverse.
Handler move(const Instruction& instruction) {
  const Type type = type_of(instruction);
  const int parts = static_cast<int>(instruction.operands.size()) - 1;
  const Type part{'u', type.bits / parts};
  return [=, operands = instruction.operands, unpacks = instruction.starts_with_vector](Warp& warp, Mask mask) {
    Integers whole = unpacks ? warp.integers(operands.back(), type) : Integers{};
    for (int number = 0; number < parts; ++number) {
      Integers values = unpacks ? whole : warp.integers(operands[number + 1], part);
      for (int i = 0; i < lanes; ++i) {
        if (unpacks) values[i] = static_cast<int64_t>(static_cast<uint64_t>(values[i]) >> (number * part.bits));
        if (!unpacks) whole[i] |= values[i] << (number * part.bits);
      }
      if (unpacks) warp.set(operands[number], values, mask);
    }
    if (!unpacks) warp.set(operands[0], whole, mask);
  };
}

}  // namespace

Handler arithmetic_handler(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  const Type type = type_of(instruction);
  const bool keeps_address = name == "cvta" && (instruction.has("global") || instruction.has("param"));
  if (name == "mov" || keeps_address || (name == "ld" && instruction.has("param"))) return move(instruction);
  if (name == "setp") return comparison(instruction);
  if (name == "cvt") return conversion(instruction);
  if (name == "selp")
    return on_integers(instruction, std::array{type, type, flag},
                       [](int64_t a, int64_t b, int64_t c) { return c != 0 ? a : b; });
  return type.is_real() ? real_arithmetic(instruction) : integer_arithmetic(instruction);
}

}  // namespace cj::simulator
