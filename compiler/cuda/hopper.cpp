#include "compiler/cuda/hopper.h"

#include <fmt/ranges.h>

namespace cj::cuda {

using namespace ir;

const char* const hopper_prelude = R"(
struct __align__(64) Map { char bytes[128]; };

// The narrow function gathers its lines by hand, and needs no mbarrier.
template <bool aligned, int copies, int length> INLINE void open_ring(unsigned ring) {
  if (!aligned) return;
  if (threadIdx.x < length) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\nfence.proxy.async.shared::cta;" ::
                 "r"(ring + 8 * threadIdx.x), "n"(copies) : "memory");
  }
  __syncthreads();
}
template <bool aligned, int length> INLINE void await(unsigned ring, unsigned round) {
  if (!aligned) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }
  for (unsigned done = !aligned; !done;) {
    asm volatile("{\n.reg .pred done;\nmbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\nselp.u32 %0, 1, 0, done;\n}"
                 : "=r"(done) : "r"(ring + round % length * 8), "r"(round / length % 2) : "memory");
  }
}
INLINE void expect_bytes(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

template <unsigned extent, long long stride, unsigned count, int first, int step> struct Axis {
  int start, shift;
  __device__ void advance(unsigned& carry, long long& offset, bool& is_inside) const {
    const unsigned number = start + carry, place = first + (count ? number % (count + !count) : number) * step + shift;
    carry = count ? number / (count + !count) : 0;
    offset += place * stride;
    is_inside &= place < extent;
  }
};
template <class T> INLINE T rounded(T element) { return element; }
INLINE unsigned rounded(unsigned bits) {
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}
// In the 128-byte swizzle, the last three bits of a line's number change the order of its pieces of 16 bytes.
template <int lines, int threads, int extent, class T, class... Axes>
INLINE void gather_lines(T* to, const T* from, int start, Axes... axes) {
  typedef typename Word<sizeof(T)>::type Bits;
  constexpr unsigned length = 128 / sizeof(T);
  const unsigned own = threadIdx.x % length;
#pragma unroll 1
  for (unsigned line = threadIdx.x / length; line < lines; line += threads / length) {
    unsigned carry = line;
    long long offset = start + own;
    bool is_inside = start + own < extent;
    (axes.advance(carry, offset, is_inside), ...);
    ((Bits*)to)[line * length + (own ^ line % 8 * (length / 8))] = is_inside ? rounded(((const Bits*)from)[offset]) : 0;
  }
}

// The swizzle's period is 1024 bytes, which is also the step from each eight lines to the next.
template <class T, int offset> INLINE unsigned long long descriptor(Shared<T, offset> first, unsigned block_bytes) {
  const unsigned low = first.address / 16 + (offset * (unsigned)sizeof(T) / 16 + (block_bytes / 16 << 16));
  return 1ull << 62 | 1024ull / 16 << 32 | low;
}
INLINE void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int spared> INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(spared) : "memory");
}
// Keeps the compiler from setting sums after the start, and from reading them before the wait.
template <int count> INLINE void pin(float (&sums)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+f"(sums[i]) :: "memory");
}
template <int count> INLINE void pin(unsigned (&sums)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+r"(sums[i]) :: "memory");
}
)";

namespace {

/// `count` operands of an asm statement.
std::string placeholders(size_t first, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format("{}%{}", i == 0 ? "" : ", ", first + i);
  return text;
}

}  // namespace

MapEncoding::MapEncoding(const TensorMap& map, Scalar scalar) : is_im2col(map.wraps()), rank(map.axes.size()) {
  constexpr int of_bytes = 0, of_halves = 1, of_tf32 = 11;
  type = scalar == Scalar::f32 ? of_tf32 : is_half(scalar) ? of_halves : of_bytes;
  box[0] = line_bytes / bytes_of(scalar);
  box[1] = map.lines;
  for (size_t i = 0; i < rank; ++i) {
    const TensorMap::Axis& axis = map.axes[i];
    extents.at(i) = axis.extent;
    steps.at(i) = axis.step;
    if (i > 0) byte_strides.at(i - 1) = axis.stride * bytes_of(scalar);
    if (axis.count == 0) continue;
    lower_corner.at(i - 1) = static_cast<int>(axis.first);
    upper_corner.at(i - 1) = static_cast<int>(axis.first + (axis.count - 1) * axis.step - (axis.extent - 1));
  }
}

Definition define_product(const Program& program, const MatrixProduct& product) {
  const Scalar a = program[product.a.first.buffer].scalar, b = program[product.b.first.buffer].scalar;
  const int lanes = program[product.result].lanes;
  // The instruction has each tile's lower rows right after its upper ones.
  std::vector<std::string> sums(lanes);
  for (int i = 0; i < lanes; ++i)
    sums[i] = fmt::format(R"("+{}"(sums[{}]))", is_8_bit(a) ? 'r' : 'f', i / 2 % 2 * lanes / 2 + i / 4 * 2 + i % 2);
  const auto type = [](Scalar scalar) { return scalar == Scalar::f32 ? "tf32" : name_of(scalar); };
  const std::string settings =
      is_8_bit(a)  ? "1"
      : is_half(a) ? fmt::format("1, 1, 1, {:d}, {:d}", product.a.depth_step > 1, product.b.depth_step > 1)
                   : "1, 1, 1";
  const std::string name =
      fmt::format("add_{}_{}_{}_{}_{}", product.b.rows, type(a), product.a.block_step, type(b), product.b.block_step);
  return {name, fmt::format(R"(
template <class A, class B> INLINE void {}({}* sums, A a, B b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}, {}, {};"
               : {}
               : "l"(descriptor(a, {})), "l"(descriptor(b, {})));
}}
)",
                            name, is_8_bit(a) ? "unsigned" : "float", product.b.rows, matrix_depth_bytes / bytes_of(a),
                            is_8_bit(a) ? "s32" : "f32", type(a), type(b), placeholders(0, lanes),
                            placeholders(lanes, 2), settings, fmt::join(sums, ", "), product.a.block_step * bytes_of(a),
                            product.b.block_step * bytes_of(b))};
}

Definition define_bulk_copy(const TensorMap& map) {
  const size_t rank = map.axes.size(), shifts = map.wraps() ? rank - 2 : 0;
  std::string parameters, operands;
  for (size_t i = 0; i < rank + shifts; ++i) {
    parameters += fmt::format(", {} i{}", i < rank ? "int" : "short", i);
    operands += fmt::format(R"(, "{}"(i{}))", i < rank ? 'r' : 'h', i);
  }
  const char* const mode = map.wraps() ? "im2col" : "tile";
  const std::string name = fmt::format("copy_{}_{}d", mode, rank);
  return {name, fmt::format(R"(
INLINE void {}(void* to, const Map& map, unsigned barrier{}) {{
  asm volatile("cp.async.bulk.tensor.{}d.shared::cluster.global.{}.mbarrier::complete_tx::bytes [%0], [%1, {{{}}}], [%2]{};" ::
               "r"((unsigned)__cvta_generic_to_shared(to)), "l"(&map), "r"(barrier){} : "memory");
}}
)",
                            name, parameters, rank, mode, placeholders(3, rank),
                            shifts == 0 ? "" : fmt::format(", {{{}}}", placeholders(3 + rank, shifts)), operands)};
}

}  // namespace cj::cuda
