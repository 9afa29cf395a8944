#define XBYAK64  // on any host
#include <xbyak/xbyak.h>

#include <algorithm>
#include <bit>

#include "compiler/x86/x86.h"

namespace cj::x86 {
namespace {

using Xbyak::Operand;
using Xbyak::Reg64;

constexpr std::array<int, general_register_count> general_numbers{
    Operand::RCX, Operand::RSI, Operand::RDI, Operand::R8,  Operand::R9,  Operand::R10, Operand::R11,
    Operand::RBX, Operand::RBP, Operand::R12, Operand::R13, Operand::R14, Operand::R15};
constexpr std::array callee_saved{Operand::RBX, Operand::RBP, Operand::R12, Operand::R13, Operand::R14, Operand::R15};

// k1 holds comparisons, and k2 is a temporary; k3 to k7 hold the first masks that the function uses.
constexpr int first_resident_mask = 3;
constexpr size_t resident_mask_count = 5;

constexpr int page_bytes = 4096, most_stack_bytes = 16 * page_bytes;

class Emitter : Xbyak::CodeGenerator {
 public:
  Emitter(const Function& function, const Target& target, std::string& bytes)
      : CodeGenerator(bytes.size(), bytes.data()), avx512_(is_avx512(target)), labels_(function.label_count) {
    enter(function);
    for (const Instruction& instruction : function.code) {
      instruction.bytes == 0 ? emit_scalar(instruction) : emit_vector(instruction);
    }
    leave(function);
    bytes.resize(getSize());
  }

 private:
  void enter(const Function& function) {
    endbr64();  // stages are called through pointers
    for (const int saved : callee_saved) push(Reg64(saved));
    // A page at a time, so that a stack which is too small faults on its guard.
    for (int depth = page_bytes; depth <= function.stack_bytes; depth += page_bytes) test(ptr[rsp - depth], eax);
    if (function.stack_bytes > 0) sub(rsp, function.stack_bytes);
    for (const Instruction& i : function.code) {
      constexpr std::array masked{Opcode::load_masked, Opcode::store_masked, Opcode::load_halves, Opcode::store_halves};
      const bool is_masked = avx512_ && std::ranges::count(masked, i.opcode) > 0;
      if (!is_masked || masks_.size() == resident_mask_count || std::ranges::count(masks_, i.number) > 0) continue;
      mov(eax, i.number);
      kmovw(Xbyak::Opmask(first_resident_mask + static_cast<int>(masks_.size())), eax);
      masks_.push_back(i.number);
    }
    has_tiles_ = std::ranges::count(function.code, Opcode::load_tile, &Instruction::opcode) > 0;
    if (has_tiles_) ldtilecfg(ptr[rip + tile_shapes_]);
    mov(rax, rdi);
    mov(rdx, rsi);
  }

  void leave(const Function& function) {
    if (function.stack_bytes > 0) add(rsp, function.stack_bytes);
    for (size_t i = callee_saved.size(); i-- > 0;) pop(Reg64(callee_saved[i]));
    if (has_streamed_) sfence();    // or another thread might see the task end before its stores
    if (has_tiles_) tilerelease();  // or every switch of threads would save them
    vzeroupper();
    ret();
    pad_to(cache_line_bytes);
    if (has_tiles_) emit_tile_shapes();
    L(constants_);
    for (const std::uint32_t word : function.constants) dd(word);
  }

  /// The first palette, and then each of sixteen possible tiles' bytes in a row, and their rows.
  void emit_tile_shapes() {
    L(tile_shapes_);
    dq(1);
    dq(0);
    for (int tile = 0; tile < 16; ++tile) dw(tile < ir::tile_count ? ir::tile_row_bytes : 0);
    for (int tile = 0; tile < 16; ++tile) db(tile < ir::tile_count ? ir::tile_rows : 0);
  }

  void emit_tile_move(const Instruction& i) {
    mov(rax, i.number);
    const Xbyak::Address rows = ptr[general(i.memory.base) + rax + i.memory.displacement];
    i.opcode == Opcode::load_tile ? tileloadd(Xbyak::Tmm(i.label), rows) : tilestored(rows, Xbyak::Tmm(i.label));
  }

  void emit_tile_product(const Instruction& i) {
    const auto tile = [&](int digit) { return Xbyak::Tmm(static_cast<int>(i.number >> 3 * digit & 7)); };
    i.opcode == Opcode::dot_tile_bytes ? tdpbusd(tile(2), tile(1), tile(0)) : tdpbf16ps(tile(2), tile(1), tile(0));
  }

  void pad_to(size_t alignment) { nop((alignment - getSize() % alignment) % alignment); }

  static Reg64 general(Register r) { return Reg64(general_numbers[std::max(r, 0)]); }
  static Xbyak::Ymm vector(Register r, int bytes) {
    const Operand::Kind kind = bytes == 64 ? Operand::ZMM : bytes == 32 ? Operand::YMM : Operand::XMM;
    return Xbyak::Ymm(std::max(r, 0), kind, 8 * std::max(bytes, 16));
  }

  Xbyak::Address address(const Memory& memory) {
    const Xbyak::AddressFrame& frame = memory.broadcast ? ptr_b : ptr;
    if (memory.space == Memory::Space::constants) return frame[rip + constants_ + memory.displacement];
    return frame[(memory.space == Memory::Space::pointer ? general(memory.base) : rsp) + memory.displacement];
  }

  Xbyak::Opmask mask(std::int64_t lanes) {
    const auto resident = std::ranges::find(masks_, lanes);
    if (resident != masks_.end())
      return Xbyak::Opmask(first_resident_mask + static_cast<int>(resident - masks_.begin()));
    mov(eax, lanes);
    kmovw(k2, eax);
    return k2;
  }

  void compare(const Instruction& i) {
    if (i.sources[1] != no_register) return cmp(general(i.sources[0]), general(i.sources[1]));
    if (fits_32_bits(i.number)) return cmp(general(i.sources[0]), static_cast<std::uint32_t>(i.number));
    mov(rax, i.number);
    cmp(general(i.sources[0]), rax);
  }

  void copy(const Reg64& to, const Reg64& from) {
    if (to != from) mov(to, from);
  }

  void emit_offset(const Reg64& result, const Reg64& a, std::int64_t number) {
    if (number == 0) return copy(result, a);
    if (!fits_32_bits(number)) {
      mov(rax, number);
      return lea(result, ptr[a + rax]);
    }
    result == a ? add(result, static_cast<std::uint32_t>(number)) : lea(result, ptr[a + number]);
  }

  void emit_scale(const Reg64& result, const Reg64& a, std::int64_t number) {
    if (fits_32_bits(number)) return imul(result, a, static_cast<int>(number));
    mov(rax, number);
    imul(rax, a);
    mov(result, rax);
  }

  void emit_scalar(const Instruction& i) {
    const Reg64 result = general(i.result);
    const Reg64 a = general(i.sources[0]);
    const Reg64 b = general(i.sources[1]);
    switch (i.opcode) {
      case Opcode::loop_head: pad_to(16); [[fallthrough]];
      case Opcode::label: return L(labels_[i.label]);
      case Opcode::jump: return jmp(labels_[i.label], T_NEAR);
      case Opcode::loop_end:
      case Opcode::jump_if_less: compare(i); return jl(labels_[i.label], T_NEAR);
      case Opcode::jump_if_not_less: compare(i); return jge(labels_[i.label], T_NEAR);
      case Opcode::argument: return mov(result, ptr[rax + sizeof(void*) * i.number]);
      case Opcode::task: return mov(result, rdx);
      case Opcode::set: return mov(result, i.number);
      case Opcode::offset: return emit_offset(result, a, i.number);
      case Opcode::sum: return lea(result, ptr[a + b * (1 << i.number)]);
      case Opcode::scale: return emit_scale(result, a, i.number);
      case Opcode::divide_narrow: {
        if (const auto divisor = static_cast<std::uint64_t>(i.number); std::has_single_bit(divisor)) {
          copy(result, a);
          return shr(result, std::countr_zero(divisor));
        }
        // The reciprocal, rounded up to 31 bits more than the divisor has, is exact for 31-bit dividends.
        const int shift = 31 + static_cast<int>(std::bit_width(static_cast<std::uint64_t>(i.number - 1)));
        emit_scale(result, a, ceil_divide(std::int64_t{1} << shift, i.number));
        return shr(result, shift);
      }
      case Opcode::divide_wide:
        mov(rax, a);
        mov(result, i.number);
        xor_(edx, edx);
        div(result);
        return mov(result, rax);
      case Opcode::smaller:
      case Opcode::larger: {
        const Reg64& other = result == b ? a : b;
        copy(result, result == b ? b : a);
        cmp(result, other);
        return i.opcode == Opcode::smaller ? cmovg(result, other) : cmovl(result, other);
      }
      case Opcode::move: return copy(result, a);
      case Opcode::spill: return mov(address(i.memory), a);
      case Opcode::fetch:
        if (i.is_double)
          return i.number == 8 ? vcvttsd2si(result, address(i.memory)) : vcvttss2si(result, address(i.memory));
        if (i.number == 4) return mov(result.cvt32(), address(i.memory));
        return i.number == 8 ? mov(result, address(i.memory))
                             : movzx(result, byte[general(i.memory.base) + i.memory.displacement]);
      case Opcode::reload: return mov(result, address(i.memory));
      case Opcode::prefetch: return i.number == 1 ? prefetcht0(address(i.memory)) : prefetcht1(address(i.memory));
      case Opcode::load_tile:
      case Opcode::store_tile: return emit_tile_move(i);
      case Opcode::dot_tile_bytes:
      case Opcode::dot_tile_bf16: return emit_tile_product(i);
      default: fail(Fault::internal, "vector opcode {} has no width", static_cast<int>(i.opcode));
    }
  }

  /// x86 overwrites one of the three operands, so the form depends on which the result shares.
  void emit_multiply_add(const Instruction& i, const Operand& b_or_memory) {
    const auto result = vector(i.result, i.bytes);
    const auto a = vector(i.sources[0], i.bytes);
    const auto b = vector(i.sources[1], i.bytes);
    const auto c = vector(i.sources[2], i.bytes);
    const bool overwrites_b = i.result == i.sources[1];
    if (i.opcode == Opcode::multiply_add_memory) {
      if (!overwrites_b && result != a) vmovaps(result, a);
      const auto& factor = overwrites_b ? a : b;
      return i.is_double ? vfmadd213pd(result, factor, b_or_memory) : vfmadd213ps(result, factor, b_or_memory);
    }
    if (result != c && (result == a || overwrites_b)) {
      const Operand& factor = overwrites_b ? a : b_or_memory;
      return i.is_double ? vfmadd132pd(result, c, factor) : vfmadd132ps(result, c, factor);
    }
    if (result != c) vmovaps(result, c);
    i.is_double ? vfmadd231pd(result, a, b_or_memory) : vfmadd231ps(result, a, b_or_memory);
  }

  void emit_maskable(const Instruction& i, const Operand& last) {
    const auto result = vector(i.result, i.bytes);
    const auto a = vector(i.sources[0], i.bytes);
    const auto written = i.is_masked && result == a ? result | k1 : result;
    if (i.opcode == Opcode::add) {
      i.is_double ? vaddpd(written, a, last) : vaddps(written, a, last);
    } else {
      i.is_double ? vmaxpd(written, a, last) : vmaxps(written, a, last);
    }
    if (i.is_masked && result != a) i.is_double ? vblendmpd(result | k1, a, result) : vblendmps(result | k1, a, result);
  }

  /// Only the caller knows how a tensor is aligned.
  void emit_streamed_store(const Xbyak::Address& memory, const Xbyak::Ymm& value) {
    Xbyak::Label unaligned, done;
    lea(rax, memory);
    test(al, cache_line_bytes - 1);
    jnz(unaligned);
    vmovntps(ptr[rax], value);
    jmp(done);
    L(unaligned);
    vmovups(ptr[rax], value);
    L(done);
    has_streamed_ = true;
  }

  void emit_conversion(const Instruction& i) {
    const auto result = [&](int fraction) { return vector(i.result, i.bytes / fraction); };
    const auto a = [&](int fraction) { return vector(i.sources[0], i.bytes / fraction); };
    const Xbyak::Address memory = address(i.memory);
    const Xbyak::Ymm half = a(2);
    const Operand& halves = i.memory.space == Memory::Space::none ? static_cast<const Operand&>(half) : memory;
    const Xbyak::Ymm quarter = a(4);
    const Operand& bytes = i.memory.space == Memory::Space::none ? static_cast<const Operand&>(quarter) : memory;
    constexpr std::uint8_t to_nearest = 0;
    switch (i.opcode) {
      case Opcode::from_integer: {
        const auto low = result(4);
        vxorps(low, low, low);  // or the conversion would wait for the register's last writer
        i.is_double ? vcvtsi2sd(low, low, general(i.sources[0])) : vcvtsi2ss(low, low, general(i.sources[0]));
        if (!i.is_double) return vbroadcastss(result(1), low);
        return i.bytes == 16 ? vmovddup(low, low) : vbroadcastsd(result(1), low);
      }
      case Opcode::repeat_word:
        if (avx512_) return vpbroadcastd(result(1), general(i.sources[0]).cvt32());
        vmovd(result(4), general(i.sources[0]).cvt32());
        return vpbroadcastd(result(1), result(4));
      case Opcode::bytes_to_words: return vpmovzxbd(result(1), bytes);
      case Opcode::signed_bytes_to_words: return vpmovsxbd(result(1), bytes);
      case Opcode::signed_halves_to_words: return vpmovsxwd(result(1), halves);
      case Opcode::words_to_bytes: return vpmovdb(result(4), a(1));
      case Opcode::halves_to_words: return vpmovzxwd(result(1), halves);
      case Opcode::words_to_halves: return vpmovdw(result(2), a(1));
      case Opcode::from_f16: return vcvtph2ps(result(1), halves);
      case Opcode::to_f16: return vcvtps2ph(result(2), a(1), to_nearest);
      case Opcode::from_words: return i.is_double ? vcvtdq2pd(result(1), a(2)) : vcvtdq2ps(result(1), a(1));
      case Opcode::to_words: return i.is_double ? vcvtpd2dq(result(2), a(1)) : vcvtps2dq(result(1), a(1));
      case Opcode::widen_words: return vpmovsxdq(result(1), a(2));
      case Opcode::to_double: return vcvtps2pd(result(1), a(2));
      case Opcode::to_single: return vcvtpd2ps(result(2), a(1));
      default: fail(Fault::internal, "scalar opcode {} has a width", static_cast<int>(i.opcode));
    }
  }

  void emit_vector(const Instruction& i) {
    const auto result = vector(i.result, i.bytes);
    const auto a = vector(i.sources[0], i.bytes);
    const auto b = vector(i.sources[1], i.bytes);
    const auto c = vector(i.sources[2], i.bytes);
    const Xbyak::Address memory = address(i.memory);
    const Operand& last = i.memory.space == Memory::Space::none ? static_cast<const Operand&>(b) : memory;
    const auto immediate = static_cast<std::uint8_t>(i.number);
    const bool f64 = i.is_double;
    constexpr std::uint8_t nearest_and_quiet = 8;
    switch (i.opcode) {
      case Opcode::move: return result == a ? void() : vmovaps(result, a);
      case Opcode::zero: return vxorps(vector(i.result, 16), vector(i.result, 16), vector(i.result, 16));
      case Opcode::reload:
      case Opcode::load:
        return i.bytes == 4 ? vmovss(result, memory) : i.bytes == 8 ? vmovsd(result, memory) : vmovups(result, memory);
      case Opcode::spill:
      case Opcode::store:
        return i.bytes == 4 ? vmovss(memory, a) : i.bytes == 8 ? vmovsd(memory, a) : vmovups(memory, a);
      case Opcode::broadcast:
        return !f64            ? vbroadcastss(result, memory)
               : i.bytes == 16 ? vmovddup(result, memory)
                               : vbroadcastsd(result, memory);
      case Opcode::load_masked:
        return avx512_ ? vmovups(result | mask(i.number) | T_z, memory) : vmaskmovps(result, a, memory);
      case Opcode::store_masked: return vmovups(memory | mask(i.number), a);
      case Opcode::store_streamed: return emit_streamed_store(memory, a);
      case Opcode::load_halves: return vmovdqu16(result | mask(i.number) | T_z, memory);
      case Opcode::store_halves: return vmovdqu16(memory | mask(i.number), a);
      case Opcode::load_byte: return vpinsrb(result, a, memory, immediate);
      case Opcode::store_byte: return vpextrb(memory, a, immediate);
      case Opcode::broadcast_byte: return vpbroadcastb(result, memory);
      case Opcode::broadcast_half: return vpbroadcastw(result, memory);
      case Opcode::add:
      case Opcode::max: return emit_maskable(i, last);
      case Opcode::subtract: return f64 ? vsubpd(result, a, last) : vsubps(result, a, last);
      case Opcode::multiply: {
        const auto written = i.is_masked ? result | k1 | T_z : result;
        return f64 ? vmulpd(written, a, last) : vmulps(written, a, last);
      }
      case Opcode::divide: return f64 ? vdivpd(result, a, last) : vdivps(result, a, last);
      case Opcode::min: return f64 ? vminpd(result, a, last) : vminps(result, a, last);
      case Opcode::multiply_add:
      case Opcode::multiply_add_memory: return emit_multiply_add(i, last);
      case Opcode::round:
        if (avx512_) return f64 ? vrndscalepd(result, a, nearest_and_quiet) : vrndscaleps(result, a, nearest_and_quiet);
        return f64 ? vroundpd(result, a, nearest_and_quiet) : vroundps(result, a, nearest_and_quiet);
      case Opcode::shift_left: return f64 ? vpsllq(result, a, immediate) : vpslld(result, a, immediate);
      case Opcode::shift_right: return f64 ? vpsrlq(result, a, immediate) : vpsrld(result, a, immediate);
      case Opcode::square_root: return f64 ? vsqrtpd(result, a) : vsqrtps(result, a);
      case Opcode::bit_and: return vandps(result, a, last);
      case Opcode::bit_or: return vorps(result, a, last);
      case Opcode::bit_xor: return vxorps(result, a, last);
      case Opcode::subtract_integers: return vpsubq(result, a, last);
      case Opcode::add_words: return vpaddd(result, a, last);
      case Opcode::subtract_words: return vpsubd(result, a, last);
      case Opcode::multiply_words: return vpmulld(result, a, last);
      case Opcode::multiply_halves: return vpmaddwd(result, a, last);
      case Opcode::dot_halves: return vpdpwssd(result, a, last, avx512_ ? Xbyak::EvexEncoding : Xbyak::VexEncoding);
      case Opcode::dot_bytes: return vpdpbusd(result, a, last, avx512_ ? Xbyak::EvexEncoding : Xbyak::VexEncoding);
      case Opcode::dot_bf16: return vdpbf16ps(result, a, last);
      case Opcode::shift_words_left: return vpsllvd(result, a, last);
      case Opcode::shift_words_right: return vpsrlvd(result, a, last);
      case Opcode::compare:
        if (avx512_) return f64 ? vcmppd(k1, a, last, immediate) : vcmpps(k1, a, last, immediate);
        return f64 ? vcmppd(result, a, last, immediate) : vcmpps(result, a, last, immediate);
      case Opcode::compare_further:
        return f64 ? vcmppd(k1 | k1, a, last, immediate) : vcmpps(k1 | k1, a, last, immediate);
      case Opcode::compare_words: return avx512_ ? vpcmpgtd(k1, b, a) : vpcmpgtd(result, b, a);
      case Opcode::blend_where:
        if (avx512_) return f64 ? vblendmpd(result | k1, a, b) : vblendmps(result | k1, a, b);
        return vblendvps(result, a, b, c);
      case Opcode::shuffle_within: return vshufps(result, a, b, immediate);
      case Opcode::shuffle_pieces:
        return avx512_ ? vshuff32x4(result, a, b, immediate) : vperm2f128(result, a, b, immediate);
      case Opcode::blend: return vblendps(result, a, b, immediate);
      case Opcode::shuffle_bytes: return vpshufb(result, a, last);
      case Opcode::permute: return i.bytes == 16 ? vpermilps(result, a, b) : vpermps(result, b, a);
      case Opcode::permute_two: return vpermi2ps(result, a, b);
      default: emit_conversion(i);
    }
  }

  bool avx512_;
  bool has_streamed_ = false, has_tiles_ = false;
  std::vector<Xbyak::Label> labels_;
  Xbyak::Label constants_, tile_shapes_;
  std::vector<std::int64_t> masks_;
};

}  // namespace

std::string emit(const Function& function, const Target& target) {
  if (function.stack_bytes > most_stack_bytes)
    fail(Fault::unsupported, "the code needs {} bytes of stack, and the limit is {}", function.stack_bytes,
         most_stack_bytes);
  constexpr size_t longest_expansion = 32;
  constexpr size_t entry_and_exit = 512;
  std::string bytes(entry_and_exit + longest_expansion * function.code.size() + 4 * function.constants.size(), '\0');
  const Emitter emitter(function, target, bytes);
  return bytes;
}

}  // namespace cj::x86
