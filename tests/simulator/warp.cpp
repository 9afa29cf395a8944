#include "tests/simulator/warp.h"

#include <cuda.h>

#include <algorithm>

namespace cj::simulator {

std::optional<Type> Type::named(std::string_view word) {
  if (word == "pred") return Type{'u', 1};
  if (word == "bf16" || word == "f16" || word == "tf32") return Type{'b', word == "tf32" ? 32 : 16};
  for (const int bits : {8, 16, 32, 64}) {
    if (word.substr(1) == std::to_string(bits) && word.find_first_of("subf") == 0) return Type{word[0], bits};
  }
  return std::nullopt;
}

Type type_of(const Instruction& instruction, size_t from_end) {
  const std::optional<Type> type = Type::named(instruction.words.at(instruction.words.size() - 1 - from_end));
  if (!type) instruction.reject();
  return *type;
}

void expect_modifiers(const Instruction& instruction, std::initializer_list<std::string_view> known) {
  for (size_t i = 1; i < instruction.words.size(); ++i) {
    if (!Type::named(instruction.words[i]) && std::ranges::count(known, instruction.words[i]) == 0)
      instruction.reject();
  }
}

void check_alignment(std::int64_t address, int bytes) {
  if ((address & (bytes - 1)) != 0)
    throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "an access of " + std::to_string(bytes) + " bytes is misaligned");
}

Lanes<std::int64_t> Warp::integers(const Operand& operand, Type type) const {
  const Lanes<std::uint32_t>& low = slots[operand.slot];
  const int spare = 32 - type.bits;
  Lanes<std::int64_t> values;
  if (type.bits == 64) {
    const Lanes<std::uint32_t>& high = slots[operand.slot + 1];
    for (int i = 0; i < lanes; ++i) values[i] = static_cast<std::int64_t>(std::uint64_t{high[i]} << 32 | low[i]);
  } else if (type.is_signed()) {
    for (int i = 0; i < lanes; ++i) values[i] = static_cast<std::int32_t>(low[i] << spare) >> spare;
  } else {
    for (int i = 0; i < lanes; ++i) values[i] = low[i] << spare >> spare;
  }
  return values;
}

Lanes<double> Warp::reals(const Operand& operand, Type type) const {
  if (type.bits == 64) return std::bit_cast<Lanes<double>>(integers(operand, type));
  Lanes<double> values;
  std::ranges::copy(std::bit_cast<Lanes<float>>(slots[operand.slot]), values.begin());
  return values;
}

Lanes<std::int64_t> Warp::addresses(const Operand& operand) const {
  Lanes<std::int64_t> values = integers(operand, {'u', operand.is_wide ? 64 : 32});
  for (std::int64_t& value : values)
    value = operand.is_wide ? value + operand.offset : static_cast<std::uint32_t>(value + operand.offset);
  return values;
}

void Warp::set(int slot, const Lanes<std::uint32_t>& values, Mask mask) {
  Lanes<std::uint32_t>& kept = slots[slot];
  for (int i = 0; i < lanes; ++i) kept[i] = (mask >> i & 1) != 0 ? values[i] : kept[i];
}

void Warp::set(const Operand& operand, const Lanes<std::int64_t>& values, Mask mask) {
  for (int half = 0; half < (operand.is_wide ? 2 : 1); ++half) {
    Lanes<std::uint32_t> words;
    for (int i = 0; i < lanes; ++i) words[i] = static_cast<std::uint64_t>(values[i]) >> (32 * half);
    set(operand.slot + half, words, mask);
  }
}

void Warp::set(const Operand& operand, const Lanes<double>& values, Type type, Mask mask) {
  if (type.bits == 64) return set(operand, std::bit_cast<Lanes<std::int64_t>>(values), mask);
  Lanes<float> singles;
  for (int i = 0; i < lanes; ++i) singles[i] = static_cast<float>(values[i]);
  set(operand.slot, std::bit_cast<Lanes<std::uint32_t>>(singles), mask);
}

// The 32 banks serve 128 bytes of neighbouring lanes at a time, and one word each.
void Warp::count_banks(const Lanes<std::int64_t>& addresses, int bytes, Mask mask) const {
  const int size = std::max(bytes, 4), together = 128 / size;
  for (int first = 0; first < lanes; first += together) {
    Lanes<std::int64_t> words;
    Lanes<std::uint8_t> turns{};
    std::int64_t* end = words.data();
    int most = 0;
    for (int lane = first; lane < first + together; ++lane) {
      const std::int64_t word = addresses[lane] / size, bank = word & (together - 1);
      if ((mask >> lane & 1) == 0 || (turns[bank] > 0 && std::find(words.data(), end, word) != end)) continue;
      *end++ = word;
      most = std::max<int>(most, ++turns[bank]);
    }
    counters->wavefronts += most;
    counters->least_wavefronts += most > 0 ? 1 : 0;
  }
}

}  // namespace cj::simulator
