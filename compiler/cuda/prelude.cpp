#include "compiler/cuda/prelude.h"

#include <fmt/format.h>

#include "compiler/cuda/hopper.h"

namespace cj::cuda {
namespace {

constexpr const char* conversions = R"(#define INLINE static __device__ __forceinline__

extern __shared__ __align__(1024) char shared[];

template <class T> INLINE T lesser(T a, T b) { return min(a, b); }
template <class T> INLINE T greater(T a, T b) { return max(a, b); }
template <class To, class From> INLINE void convert(To& to, From from) { to = (To)from; }
)";

constexpr const char* halves = R"(
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
template <class To> INLINE void convert(To& to, f16 from) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(from.bits));
  to = wide;
}
template <class To> INLINE void convert(To& to, bf16 from) { to = __uint_as_float((unsigned)from.bits << 16); }
template <class From> INLINE void convert(f16& to, From from) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"((float)from));
}
template <class From> INLINE void convert(bf16& to, From from) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"((float)from));
#else
  const unsigned bits = __float_as_uint((float)from);
  to.bits = from != from ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
)";

// Whole words, since the compiler splits an access to an array of short elements.
constexpr const char* accesses = R"(
template <int bytes> struct Word;
template <> struct Word<1> { typedef unsigned char type; };
template <> struct Word<2> { typedef unsigned short type; };
template <> struct Word<4> { typedef unsigned type; };
template <> struct Word<8> { typedef uint2 type; };
template <> struct Word<16> { typedef uint4 type; };
template <class T, int width> union Pack {
  typename Word<sizeof(T) * width>::type word;
  T elements[width];
};
template <class T> union Pack<T, 0> {
  struct { char bytes[sizeof(T)]; } word;
  T elements[1];
};

// These two move `count` elements, `width` at a time. A width of 0 is for elements at any address.
template <int count, int width, class Lane, class T> INLINE void load(Lane* lanes, const T* memory) {
#pragma unroll
  for (int first = 0; first < count; first += width + !width) {
    Pack<T, width> pack;
    pack.word = *(const decltype(pack.word)*)(memory + first);
#pragma unroll
    for (int i = 0; i < width + !width; ++i) convert(lanes[first + i], pack.elements[i]);
  }
}
template <int count, int width, class Lane, class T> INLINE void store(T* memory, const Lane* lanes) {
#pragma unroll
  for (int first = 0; first < count; first += width + !width) {
    Pack<T, width> pack;
#pragma unroll
    for (int i = 0; i < width + !width; ++i) convert(pack.elements[i], lanes[first + i]);
    *(decltype(pack.word)*)(memory + first) = pack.word;
  }
}
)";

constexpr const char* places = R"(
// The compiler cannot see through these, and so keeps a loop's invariants apart from the rest.
INLINE unsigned opaque(unsigned word) { asm("" : "+r"(word)); return word; }
INLINE size_t opaque(size_t word) { asm("" : "+l"(word)); return word; }

// An address in a register, and some elements more.
template <class T, int offset> struct Shared { unsigned address; };
template <class T, int offset> struct Global { size_t address; };
INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
INLINE size_t global_address(const void* pointer) { return __cvta_generic_to_global(pointer); }
template <class T, int offset> INLINE Shared<T, offset> in_shared(unsigned start, int step) {
  return {start + step * (unsigned)sizeof(T)};
}
template <class T, int offset, class Index> INLINE Global<T, offset> in_global(size_t start, Index step) {
  return {start + (long long)step * (long long)sizeof(T)};
}
template <class T, int offset> INLINE T* pointer_to(Shared<T, offset> place) {
  return (T*)__cvta_shared_to_generic(place.address + offset * (unsigned)sizeof(T));
}
)";

constexpr const char* copies = R"(
template <int count> INLINE unsigned bits_outside(int first, int last) {
  const auto below = [](int end) { return (unsigned)((1ull << min(max(end, 0), count)) - 1); };
  return below(first) | (below(count) ^ below(last + 1));
}

template <int count, int width, class T, int to_offset, int from_offset>
INLINE void copy(Shared<T, to_offset> to, Global<T, from_offset> from, bool reads) {
  constexpr int size = sizeof(T), bytes = size * width;
#pragma unroll
  for (int first = 0; first < count; first += width) {
    if constexpr (bytes < 4) {
      const T* const source = (const T*)__cvta_global_to_generic(from.address) + from_offset;
#pragma unroll
      for (int i = first; i < first + width; ++i) pointer_to(to)[i] = reads ? source[i] : T{};
    } else {
      // The assembler takes a predicate as it is, and would spend instructions on a size that varies.
      asm volatile("{\n.reg .pred ignores;\nsetp.eq.u32 ignores, %5, 0;\n"
                   "cp.async.ca.shared.global [%0+%1], [%2+%3], %4, ignores;\n}" ::
                   "r"(to.address + first * size), "n"(to_offset * size), "l"(from.address + first * size),
                   "n"(from_offset * size), "n"(bytes), "r"((unsigned)reads) : "memory");
    }
  }
}
template <int spared> INLINE void wait_for_copies() {
  asm volatile("cp.async.commit_group;\ncp.async.wait_group %0;" :: "n"(spared) : "memory");
}
)";

constexpr const char* matrices = R"(
template <int rows_, int row_step_, int depth_step_, bool is_nudged_> struct Matrix {
  static constexpr int rows = rows_, row_step = row_step_, depth_step = depth_step_;
  static constexpr bool is_nudged = is_nudged_;
};

// Sixteen rows in four quarters, each of 8 rows by 16 bytes, in the registers in which mma takes them: those of a go
// down first, and those of b go deep first.
template <class M, bool is_b, class T, int offset> INLINE void load_quarters(unsigned (&q)[4], Shared<T, offset> first, int row) {
  const auto corner = [](int quarter) {
    return (is_b ? quarter / 2 : quarter % 2) * 8 * M::row_step +
           (is_b ? quarter % 2 : quarter / 2) * (int)(16 / sizeof(T)) * M::depth_step;
  };
  const unsigned t = threadIdx.x % 32, size = sizeof(T);
  const auto address = [&](unsigned own) { return opaque(first.address + opaque(own * size)) + (offset + row * M::row_step) * size; };
  if constexpr (M::depth_step == 1) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3]) : "r"(address(corner(t / 8) + t % 8 * M::row_step)) : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3]) : "r"(address(corner(t / 8) + t % 8 * M::depth_step)) : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      asm volatile("ld.shared.b32 %0, [%1];" : "=r"(q[i]) : "r"(address(t / 4 + t % 4 * M::depth_step) + corner(i) * size) : "memory");
  }
  if constexpr (sizeof(T) == 4 && !M::is_nudged) {
#pragma unroll
    for (int i = 0; i < 4; ++i) q[i] = __float_as_uint(__uint_as_float(q[i]) * tf32_nudge);
  }
}

#define DEFINE_MMA(A, B, Sum, kind, modifiers)                                                                 \
  INLINE void mma(A, B, Sum* upper, Sum* lower, const unsigned (&a)[4], const unsigned* b) {     \
    asm volatile("mma.sync.aligned." modifiers " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : kind(upper[0]), kind(upper[1]), kind(lower[0]), kind(lower[1])                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                          \
  }
DEFINE_MMA(f16, f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(bf16, bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(float, float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
DEFINE_MMA(unsigned char, signed char, unsigned, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
DEFINE_MMA(signed char, unsigned char, unsigned, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
DEFINE_MMA(signed char, signed char, unsigned, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

template <class A, class B, class Sum, class T, int a_offset, class U, int b_offset>
INLINE void add_product(Sum* sums, Shared<T, a_offset> a, Shared<U, b_offset> b) {
  unsigned columns[B::rows / 16][4], rows[4];
#pragma unroll
  for (int j = 0; j < B::rows; j += 16) load_quarters<B, true>(columns[j / 16], b, j);
#pragma unroll
  for (int i = 0; i < A::rows; i += 16) {
    load_quarters<A, false>(rows, a, i);
#pragma unroll
    for (int j = 0; j < B::rows / 8; ++j) {
      Sum* upper = sums + i / 8 * (B::rows / 4) + 2 * j;
      mma(T{}, U{}, upper, upper + B::rows / 4, rows, columns[j / 2] + j % 2 * 2);
    }
  }
}
)";

}  // namespace

std::string prelude(const Needs& needs) {
  std::string text = conversions;
  if (needs.halves || needs.matrices) text += halves;
  text += accesses;
  if (needs.copies || needs.matrices || !needs.of_hopper.empty()) text += places;
  if (needs.copies) text += copies;
  if (needs.matrices) text += fmt::format("\nconstexpr float tf32_nudge = {:a}f;\n", ir::tf32_nudge) + matrices;
  if (!needs.of_hopper.empty()) text += hopper_prelude;
  for (const auto& [name, definition] : needs.of_hopper) text += definition;
  return text;
}

}  // namespace cj::cuda
