// The schedules of a matrix product that are worth a look, and what each should cost.
#include <algorithm>

#include "templates/gpu/cost.h"
#include "templates/gpu/gemm.h"

namespace cj::gpu {
namespace {

using Choice = Gemm::Choice;

struct Tiling {
  int64_t rows, columns, warp_rows, warp_columns;
};
// Only the matrix units have the registers for the first five.
constexpr std::array<Tiling, 14> tilings{{{128, 128, 64, 64},
                                          {256, 128, 64, 64},
                                          {128, 256, 64, 64},
                                          {256, 64, 64, 64},
                                          {64, 256, 64, 64},
                                          {128, 128, 32, 64},
                                          {128, 64, 32, 64},
                                          {64, 128, 32, 64},
                                          {128, 64, 32, 32},
                                          {64, 64, 32, 32},
                                          {256, 32, 64, 32},
                                          {32, 256, 32, 64},
                                          {128, 32, 32, 32},
                                          {32, 128, 32, 32}}};

/// Whether a tile is much larger than what it covers.
bool is_wasteful(int64_t size, int64_t extent) { return size > 64 && size >= 2 * extent; }

int64_t needed_parts(const Product& product) { return ceil_divide(product.depth(), product.longest_sum); }

/// Unless accuracy needs more, their sums may take half a GiB, or as much as the tensors do.
int64_t most_parts(const Product& product) {
  const double bytes =
      real(product.groups) * real(product.rows) * real(product.columns) * ir::bytes_of(product.scalar());
  return static_cast<int64_t>(std::max(real(needed_parts(product)), std::max(0x1p29, product.memory_bytes) / bytes));
}

}  // namespace

std::vector<Choice> Gemm::propose(const Product& product, const Gpu& gpu, bool may_use_matrix_units) {
  const int64_t bytes = ir::bytes_of(product.a.scalar), matrix = may_use_matrix_units && gpu.has_matrix_units ? 1 : 0;
  std::vector<Choice> choices;
  for (const auto& [rows, columns, warp_rows, warp_columns] : tilings) {
    if (is_wasteful(rows, product.rows) || is_wasteful(columns, product.columns)) continue;
    const double tasks =
        real(product.groups) * real(ceil_divide(product.rows, rows)) * real(ceil_divide(product.columns, columns));
    for (const int64_t depth : {matrix ? 64 / bytes : 8, matrix ? 128 / bytes : 16}) {
      // Parts fill the multiprocessors, and keep each sum short enough to be accurate.
      constexpr int64_t least_steps = 4;
      const int64_t longest_sum = product.a.scalar == ir::Scalar::f32 ? 1 << 13 : 1 << 17;
      const int64_t least = std::clamp(ceil_divide(product.depth(), longest_sum), needed_parts(product),
                                       most_parts(product)),
                    most = std::clamp(product.depth() / (least_steps * depth), least, most_parts(product));
      for (const double waves : {0, 1, 2, 4, 8}) {
        const auto filling = static_cast<int64_t>(waves * real(gpu.multiprocessors) / tasks);
        const int64_t parts = std::clamp(filling, least, most), steps = ceil_divide(product.depth(), parts * depth);
        for (int64_t ahead = 0; ahead <= (matrix ? std::min<int64_t>(steps / 2, 2) : 0); ++ahead)
          choices.push_back({matrix, rows, columns, depth, warp_rows, warp_columns, parts, ahead});
      }
    }
  }
  return choices;
}

const char* Gemm::objection(const Choice& choice, ir::Scalar scalar, const Gpu& gpu) {
  if (!std::ranges::all_of(std::array{choice.rows, choice.columns, choice.depth, choice.warp_rows, choice.warp_columns},
                           is_power_of_two))
    return "the sizes of tiles are powers of two";
  if (choice.warp_rows > choice.rows || choice.warp_columns > choice.columns)
    return "a warp's tile is larger than its task's";
  const int64_t warp_sums = choice.warp_rows * choice.warp_columns;
  if (warp_sums * ir::bytes_of(ir::arithmetic_of(scalar)) > (choice.matrix ? 16384 : 8192))
    return "a warp's tile does not fit the registers";
  if (choice.rows * choice.columns / warp_sums * warp_threads > task_threads) return "a task has too many warps";
  if (!choice.matrix && ir::is_8_bit(scalar)) return "bytes need the matrix units";
  if (!choice.matrix) return choice.depth > 16 ? "a step is too deep to unroll" : nullptr;
  if (!gpu.has_matrix_units || scalar == ir::Scalar::f64) return "the matrix units cannot take this type on this GPU";
  return choice.depth * ir::bytes_of(scalar) < ir::matrix_depth_bytes ? "a step is too shallow for the matrix units"
                                                                      : nullptr;
}

int64_t Gemm::registers() const {
  const int words = ir::bytes_of(type_.scalar) / 4;
  int64_t count = (choice_.warp_rows * choice_.warp_columns / warp_threads + 32) * words;
  for (const Tile::Shape* tile : {&a_, &b_})
    count += tile->vectors() * ((tile->reads_deep ? 4 : 2) + (tile->is_copied ? 0 : tile->run * words));
  return count;
}

const char* Gemm::objection() const {
  if (shared_bytes() > gpu_.task_shared_bytes) return "the tiles do not fit the shared memory";
  if (ir::is_8_bit(a_.scalar) && !(a_.is_deep && a_.is_copied && b_.is_deep && b_.is_copied))
    return "bytes have to come in words along the depth";
  if (choice_.ahead > 0 && !(a_.is_copied && b_.is_copied))
    return "a tile that passes through registers cannot be further ahead";
  if (tasks() > ir::most_tasks) return "there are too many tiles";
  if (parts_ > most_parts(product_)) return "the parts take too much memory";
  if (choice_.warp_rows * choice_.warp_columns > 2048 && !(a_.is_copied && b_.is_copied))
    return "the largest tiles leave no registers to pass through";
  return registers() > 208 ? "the tiles on their way do not fit the registers" : nullptr;
}

void Gemm::count(const Tally& tally) const {
  const int bytes = ir::bytes_of(product_.a.scalar), sum_bytes = ir::bytes_of(type_.scalar);
  const double results = real(product_.groups) * real(product_.rows) * real(product_.columns);
  const int64_t sums = choice_.warp_rows * choice_.warp_columns / warp_threads;
  double moving = 10, cache_bytes = 0;
  for (const auto& [factor, tile] : {std::pair{&product_.a, &a_}, {&product_.b, &b_}}) {
    const double vectors = real(tile->vectors()), depths = tile->reads_deep ? 1 : vectors;
    moving += depths * factor->finding * tally[Price::gpu_finding] +
              vectors * (tile->is_copied ? 3 : tally[Price::gpu_passing] + real(tile->transposes() ? tile->run : 1));
    cache_bytes += vectors * real(tile->run) * bytes * factor->spread;
  }

  // The matrix units do 8 times the products of the others in half precision, 4 times in TF32, and 16 times on bytes.
  const double depth = real(choice_.depth), reading = depth * real(choice_.warp_rows + choice_.warp_columns);
  const double matrix_slots = choice_.matrix ? depth * real(sums) * bytes / 16 : 0;
  const double multiplying = choice_.matrix ? reading * bytes / 256
                                            : depth * real(sums) * slots(gpu_, type_.scalar) + reading * sum_bytes / 48;
  const double unhidden = 1 / real(1 + choice_.ahead) - (multiplying + matrix_slots) / tally[Price::gpu_hiding_slots];
  const double steps = real(part_steps_), part_bytes = parts_ == 1 ? 0 : real(parts_) * results * sum_bytes;
  gpu::count(tally, {.kind = choice_.matrix ? Price::gpu_matrix : Price::cycle,
                     .threads = tasks() * real(threads_),
                     .instructions = 150 + steps * (multiplying + moving) + real(choice_.ahead) * 10 +
                                     real(sums) * (1 + tally[Price::gpu_finishing] / real(product_.run)),
                     .matrix_slots = steps * matrix_slots,
                     .waits = 3 + steps * std::max(0.0, unhidden),
                     .cache_bytes = steps * cache_bytes + real(sums) * bytes,
                     .registers = registers(),
                     .memory_bytes = product_.memory_bytes + part_bytes / 2,
                     .threads_in_task = threads_,
                     .shared_bytes = shared_bytes()});
  if (parts_ > 1) count_copy(tally, part_bytes / 16, 8, 8);
}

}  // namespace cj::gpu
