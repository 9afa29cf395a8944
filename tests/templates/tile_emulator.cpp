#include "tests/templates/tile_emulator.h"

#ifdef __x86_64__
#include <ucontext.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

namespace cj::test {
namespace {

struct Configuration {
  std::uint8_t palette, start_row;
  std::array<std::uint8_t, 14> reserved;
  std::array<std::uint16_t, 16> bytes;
  std::array<std::uint8_t, 16> rows;
};
using Row = std::array<std::uint8_t, 64>;

thread_local Configuration configuration{};
thread_local std::array<std::array<Row, 16>, 8> tiles{};
std::atomic<std::int64_t> product_count;
std::atomic<int> configured_count;

template <class Number>
Number read(const std::uint8_t* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

/// One with a three-byte VEX prefix.
struct Instruction {
  Instruction(const std::uint8_t* code, const mcontext_t& machine)
      : is_valid(code[0] == 0xc4 && (code[1] & 0x9f) == 0x82 && (code[2] & 0x84) == 0),
        name((code[2] & 3) << 8 | code[3]),
        reg(code[4] >> 3 & 7),
        rm(code[4] & 7),
        vvvv(~code[2] >> 3 & 15),
        next(code + 5) {
    constexpr std::array order{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                               REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const auto general = [&](int low, int inverted_bit) {
      return machine.gregs[order.at(low + (code[1] >> inverted_bit & 1 ? 0 : 8))];
    };
    const int mode = code[4] >> 6;
    if (mode == 0 && rm == 5) {
      next += 4;
      address = std::bit_cast<std::int64_t>(next) + read<std::int32_t>(next - 4);
    } else if (mode < 3 && rm == 4) {
      const int sib = *next++;
      stride = general(sib >> 3 & 7, 6) << (sib >> 6);
      address = general(sib & 7, 5) + (mode == 1 ? read<std::int8_t>(next) : mode == 2 ? read<std::int32_t>(next) : 0);
      next += mode * mode;
    }
  }
  std::uint8_t* row(int number) const { return std::bit_cast<std::uint8_t*>(address + number * stride); }

  bool is_valid;
  int name;  // the implied prefix, and the opcode
  int reg, rm, vvvv;
  const std::uint8_t* next;
  std::int64_t address = 0, stride = 0;
};

std::uint32_t add_bytes(std::uint32_t sum, const Row& a, const std::array<Row, 16>& b, size_t column, size_t depth) {
  for (size_t i = 0; i < depth; ++i) sum += a[i] * static_cast<std::int8_t>(b[i / 4][column + i % 4]);
  return sum;
}

std::uint32_t add_bf16(std::uint32_t sum, const Row& a, const std::array<Row, 16>& b, size_t column, size_t depth) {
  const auto number = [](const std::uint8_t& first) {
    return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(&first)} << 16);
  };
  std::array<float, 2> halves{};
  for (size_t i = 0; i < depth; i += 2) halves[i / 2 % 2] += number(a[i]) * number(b[i / 4][column + i % 4]);
  return std::bit_cast<std::uint32_t>(std::bit_cast<float>(sum) + (halves[0] + halves[1]));
}

bool multiply(const Instruction& i, decltype(add_bytes) add) {
  const auto& [palette, start_row, reserved, bytes, rows] = configuration;
  if (i.reg == i.rm || i.reg == i.vvvv || i.rm == i.vvvv || rows[i.reg] != rows[i.rm] ||
      bytes[i.reg] != bytes[i.vvvv] || bytes[i.rm] != 4 * rows[i.vvvv])
    return false;
  for (size_t row = 0; row < rows[i.reg]; ++row) {
    for (size_t column = 0; column < bytes[i.reg]; column += 4) {
      std::uint8_t* const place = &tiles[i.reg][row][column];
      const std::uint32_t sum = add(read<std::uint32_t>(place), tiles[i.rm][row], tiles[i.vvvv], column, bytes[i.rm]);
      std::memcpy(place, &sum, sizeof sum);
    }
  }
  ++product_count;
  return true;
}

bool configure(const Configuration& given) {
  configured_count += given.palette - configuration.palette;
  configuration = given;
  tiles = {};
  bool is_legal = given.palette <= 1 && given.start_row == 0 && given.reserved == decltype(given.reserved){};
  for (size_t i = 0; i < given.rows.size(); ++i)
    is_legal &= given.rows[i] <= (i < 8 ? 16 : 0) && given.bytes[i] <= (i < 8 ? 64 : 0);
  return is_legal;
}

bool perform(const Instruction& i) {
  constexpr int configure_or_release = 0x049, load = 0x34b, store = 0x24b, dot_bytes = 0x15e, dot_bf16 = 0x25c;
  if (i.name == configure_or_release)
    return configure(i.address == 0 ? Configuration{} : read<Configuration>(i.row(0)));
  if (configuration.rows[i.reg] == 0) return false;
  if (i.name == dot_bytes || i.name == dot_bf16) return multiply(i, i.name == dot_bytes ? add_bytes : add_bf16);
  if (i.name != load && i.name != store) return false;
  for (int row = 0; row < configuration.rows[i.reg]; ++row) {
    std::uint8_t *const inside = tiles[i.reg][row].data(), *const memory = i.row(row);
    std::memcpy(i.name == load ? inside : memory, i.name == load ? memory : inside, configuration.bytes[i.reg]);
  }
  return true;
}

void handle(int signal, siginfo_t* /*unused*/, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const Instruction instruction(std::bit_cast<const std::uint8_t*>(machine.gregs[REG_RIP]), machine);
  if (instruction.is_valid && perform(instruction))
    machine.gregs[REG_RIP] = std::bit_cast<greg_t>(instruction.next);
  else
    std::signal(signal, SIG_DFL);  // so it faults again, as it would on hardware
}

}  // namespace

TileEmulator::TileEmulator() {
  struct sigaction action{};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &earlier_);
}
TileEmulator::~TileEmulator() { sigaction(SIGILL, &earlier_, nullptr); }

std::int64_t TileEmulator::products() { return product_count; }
int TileEmulator::configured_threads() { return configured_count; }

}  // namespace cj::test
#endif
