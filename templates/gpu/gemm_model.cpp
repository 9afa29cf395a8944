// The schedules of a matrix product that are worth a look, and what each should cost.
#include <algorithm>
#include <set>

#include "templates/gpu/bulk_tile.h"
#include "templates/gpu/gemm.h"

namespace cj::gpu {
namespace {

using Choice = Gemm::Choice;

constexpr int64_t warpgroup_warp_rows = 16;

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

/// Parts fill the multiprocessors, and keep each sum short enough to be accurate.
std::set<int64_t> likely_parts(const Product& product, const Gpu& gpu, const Choice& choice) {
  constexpr int64_t least_steps = 4;
  const double tasks = real(product.groups) * real(ceil_divide(product.rows, choice.rows)) *
                       real(ceil_divide(product.columns, choice.columns));
  const int64_t longest_sum = product.a.scalar == ir::Scalar::f32 ? 1 << 13 : 1 << 17;
  const int64_t least =
                    std::clamp(ceil_divide(product.depth(), longest_sum), needed_parts(product), most_parts(product)),
                most = std::clamp(product.depth() / (least_steps * choice.depth), least, most_parts(product));
  std::set<int64_t> parts;
  for (const double waves : {0, 1, 2, 4, 8})
    parts.insert(std::clamp(static_cast<int64_t>(waves * real(gpu.multiprocessors) / tasks), least, most));
  return parts;
}

const char* objection_to_warpgroups(const Choice& choice, ir::Scalar scalar, const Gpu& gpu) {
  if (!gpu.has_warpgroups) return "warpgroups need isa=sm_90a";
  if (scalar == ir::Scalar::f64) return "warpgroups cannot take f64";
  if (choice.depth != line_length(scalar)) return "a warpgroup's step is 128 bytes deep";
  if (choice.rows < Gemm::warpgroup_rows || choice.warp_rows != warpgroup_warp_rows ||
      choice.warp_columns != choice.columns)
    return "a warpgroup has four warps, each with 16 whole rows";
  return choice.rows * choice.columns > 1 << 15 ? "a task's tile does not fit the registers" : nullptr;
}

}  // namespace

std::vector<Choice> Gemm::propose(const Product& product, const Gpu& gpu, bool may_use_matrix_units) {
  const int64_t bytes = ir::bytes_of(product.a.scalar),
                matrix = may_use_matrix_units && gpu.has_matrix_units ? of_warps : 0;
  std::vector<Choice> choices;
  const auto add = [&](Choice choice) {
    if (is_wasteful(choice.rows, product.rows) || is_wasteful(choice.columns, product.columns)) return;
    for (const int64_t parts : likely_parts(product, gpu, choice)) {
      const int64_t steps = ceil_divide(product.depth(), parts * choice.depth);
      const int64_t most_ahead =
          std::array<int64_t, 3>{0, std::min<int64_t>(steps / 2, 2), std::max<int64_t>(steps - 2, 0)}.at(choice.matrix);
      choice.parts = parts;
      for (const int64_t ahead : {0, 1, 2, 4}) {
        choice.ahead = ahead;
        if (ahead <= most_ahead) choices.push_back(choice);
      }
    }
  };
  for (const auto& [rows, columns, warp_rows, warp_columns] : tilings) {
    for (const int64_t depth : {matrix ? 64 / bytes : 8, matrix ? 128 / bytes : 16})
      add({matrix, rows, columns, depth, warp_rows, warp_columns});
  }
  for (int64_t rows = warpgroup_rows; matrix && gpu.has_warpgroups && rows <= ir::most_lines; rows *= 2) {
    for (const int64_t columns : {32, 64, 128, 256})
      add({of_warpgroups, rows, columns, line_length(product.a.scalar), warpgroup_warp_rows, columns});
  }
  return choices;
}

const char* Gemm::objection(const Choice& choice, ir::Scalar scalar, const Gpu& gpu) {
  if (!std::ranges::all_of(std::array{choice.rows, choice.columns, choice.depth, choice.warp_rows, choice.warp_columns},
                           is_power_of_two))
    return "the sizes of tiles are powers of two";
  if (choice.matrix == of_warpgroups) return objection_to_warpgroups(choice, scalar, gpu);
  if (choice.warp_rows < 32 || choice.warp_rows > 64 || choice.warp_columns > 64)
    return "a warp's tile has sides of 32 or 64";
  if (choice.ahead > 3) return "warps cannot be more than three steps further ahead";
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
  int64_t count = (sums() + 32) * words;
  if (is_bulk()) return count;
  for (const auto& [factor, tile] : {std::pair{&product_.a, &a_}, {&product_.b, &b_}}) {
    const int64_t passing = tile->is_copied ? 0 : (1 + factor->prologue.operands) * tile->run * words;
    count += tile->vectors() * ((tile->reads_deep ? 4 : 2) + passing);
  }
  return count;
}

const char* Gemm::objection() const {
  if (shared_bytes() > gpu_.task_shared_bytes) return "the tiles do not fit the shared memory";
  if (tasks() > ir::most_tasks) return "there are too many tiles";
  if (parts_ > most_parts(product_)) return "the parts take too much memory";
  if (is_bulk()) {
    const char* const of_a = BulkTile::objection(product_.a, choice_.rows);
    return of_a ? of_a : BulkTile::objection(product_.b, choice_.columns);
  }
  if (ir::is_8_bit(a_.scalar) && !(a_.is_deep && a_.is_copied && b_.is_deep && b_.is_copied))
    return "bytes have to come in words along the depth";
  if (choice_.ahead > 0 && !(a_.is_copied && b_.is_copied))
    return "a tile that passes through registers cannot be further ahead";
  if (choice_.warp_rows * choice_.warp_columns > 2048 && !(a_.is_copied && b_.is_copied))
    return "the largest tiles leave no registers to pass through";
  return registers() > 208 ? "the tiles on their way do not fit the registers" : nullptr;
}

// The matrix units do 8 times the products of the others in half precision, 4 times in TF32, and 16 times on bytes.
void Gemm::add_steps(const Tally& tally, Demand& demand) const {
  const int bytes = ir::bytes_of(product_.a.scalar), sum_bytes = ir::bytes_of(type_.scalar);
  double moving = 10, cache_bytes = 0;
  for (const auto& [factor, tile] : {std::pair{&product_.a, &a_}, {&product_.b, &b_}}) {
    const double vectors = real(tile->vectors()), depths = tile->reads_deep ? 1 : vectors;
    moving += depths * factor->finding * tally[Price::gpu_finding] +
              vectors * (tile->is_copied ? 3 : tally[Price::gpu_passing] + real(tile->transposes() ? tile->run : 1));
    moving += vectors * factor->prologue.instructions;
    cache_bytes += vectors * real(tile->run) * bytes * factor->spread;
  }
  const double depth = real(choice_.depth), reading = depth * real(choice_.warp_rows + choice_.warp_columns);
  const double matrix_slots = choice_.matrix ? depth * real(sums()) * bytes / 16 : 0;
  const double multiplying = choice_.matrix
                                 ? reading * bytes / 256
                                 : depth * real(sums()) * slots(gpu_, type_.scalar) + reading * sum_bytes / 48;
  const double unhidden = 1 / real(1 + choice_.ahead) - (multiplying + matrix_slots) / tally[Price::gpu_hiding_slots];
  const double steps = real(part_steps_);
  demand.instructions += steps * (multiplying + moving) + real(choice_.ahead) * 10;
  demand.matrix_slots += steps * matrix_slots;
  demand.waits += steps * std::max(0.0, unhidden);
  demand.cache_bytes += steps * cache_bytes;
}

// Warpgroups multiply twice as fast as warps, unless a narrow tile leaves them waiting for shared memory.
void Gemm::add_bulk_steps(const Tally& tally, Demand& demand) const {
  const double steps = real(part_steps_),
               matrix_slots = real(std::max(2 * choice_.columns, warpgroup_rows + choice_.columns));
  const double unhidden = 1 / real(1 + choice_.ahead) - matrix_slots / tally[Price::gpu_bulk_hiding_slots];
  demand.instructions += steps * 20;
  demand.matrix_slots += steps * matrix_slots;
  demand.waits += real(part_steps_ - copies()) * std::max(0.0, unhidden);
  demand.rounds += steps;
  demand.bulk_bytes += steps * real((choice_.rows + choice_.columns) * ir::line_bytes) / real(threads_);
}

void Gemm::count(const Tally& tally) const {
  const double results = real(product_.groups) * real(product_.rows) * real(product_.columns);
  const int bytes = ir::bytes_of(product_.a.scalar), sum_bytes = ir::bytes_of(type_.scalar);
  const double part_bytes = parts_ == 1 ? 0 : real(parts_) * results * sum_bytes;
  const double run = parts_ == 1 ? real(product_.run) : type_.lanes;
  Demand demand{.kind = std::array{Price::cycle, Price::gpu_matrix, Price::gpu_warpgroup}.at(choice_.matrix),
                .threads = tasks() * real(threads_),
                .instructions = 150 + real(sums()) * (1 + tally[Price::gpu_finishing] / run),
                .waits = 3,
                .cache_bytes = real(sums()) * (parts_ == 1 ? bytes * product_.spread : sum_bytes),
                .registers = registers(),
                .memory_bytes = product_.memory_bytes + part_bytes / 2,
                .threads_in_task = threads_,
                .shared_bytes = shared_bytes()};
  is_bulk() ? add_bulk_steps(tally, demand) : add_steps(tally, demand);
  gpu::count(tally, demand);
  if (parts_ > 1) count_copy(tally, part_bytes / 16, 8, 8 + 4 * bytes * (product_.spread - 1) / real(parts_));
}

}  // namespace cj::gpu
