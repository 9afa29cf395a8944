#include "compiler/cuda/prelude.h"

namespace cj::cuda {
namespace {

constexpr const char* conversions = R"(#define INLINE static __device__ __forceinline__

extern __shared__ __align__(128) char shared[];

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

constexpr const char* copies = R"(
template <int count, int width, class T> INLINE void copy(T* to, const T* from, bool reads) {
  constexpr int bytes = sizeof(T) * width;
#pragma unroll
  for (int first = 0; first < count; first += width) {
    if constexpr (bytes < 4) {
      to[first] = reads ? from[first] : T{};
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::
                   "r"((unsigned)__cvta_generic_to_shared(to + first)), "l"(__cvta_generic_to_global(from + first)),
                   "n"(bytes), "r"(reads ? bytes : 0) : "memory");
    }
  }
}
INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
)";

constexpr const char* matrices = R"(
// Sixteen rows in four quarters: the upper and the lower rows, of the first and then the second 16 bytes.
template <int row_step, int depth_step, class T> INLINE void load_quarters(unsigned (&q)[4], const T* first) {
  constexpr int half_depth = 16 / sizeof(T);
  const int t = threadIdx.x % 32;
  if constexpr (depth_step == 1) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"((unsigned)__cvta_generic_to_shared(first + t % 16 * row_step + t / 16 * half_depth)) : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"((unsigned)__cvta_generic_to_shared(first + (t / 16 * 8 + t % 8) * depth_step + (t & 8))) : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) q[i] = __float_as_uint(first[i % 2 * 8 + t / 4 + (i / 2 * 4 + t % 4) * depth_step]);
  }
  if constexpr (sizeof(T) == 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(q[i]) : "f"(__uint_as_float(q[i])));
  }
}

#define DEFINE_MMA(T, shape, types)                                                                            \
  INLINE void mma(const T*, float* upper, float* lower, const unsigned (&a)[4], unsigned b0, unsigned b1) {    \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." types ".f32 "                                       \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                             \
                 : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                              \
  }
DEFINE_MMA(f16, "m16n8k16", "f16.f16")
DEFINE_MMA(bf16, "m16n8k16", "bf16.bf16")
DEFINE_MMA(float, "m16n8k8", "tf32.tf32")

template <int a_rows, int a_row_step, int a_depth_step, int b_rows, int b_row_step, int b_depth_step, class T>
INLINE void add_product(float* sums, const T* a, const T* b) {
  unsigned columns[b_rows / 16][4], rows[4];
#pragma unroll
  for (int j = 0; j < b_rows; j += 16) load_quarters<b_row_step, b_depth_step>(columns[j / 16], b + j * b_row_step);
#pragma unroll
  for (int i = 0; i < a_rows; i += 16) {
    load_quarters<a_row_step, a_depth_step>(rows, a + i * a_row_step);
#pragma unroll
    for (int j = 0; j < b_rows / 8; ++j) {
      float* upper = sums + i / 8 * (b_rows / 4) + 2 * j;
      mma(a, upper, upper + b_rows / 4, rows, columns[j / 2][j % 2], columns[j / 2][j % 2 + 2]);
    }
  }
}
)";

}  // namespace

std::string prelude(const Needs& needs) {
  std::string text = conversions;
  if (needs.halves || needs.matrices) text += halves;
  text += accesses;
  if (needs.copies) text += copies;
  if (needs.matrices) text += matrices;
  return text;
}

}  // namespace cj::cuda
