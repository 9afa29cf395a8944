#include "compiler/cuda/architecture.h"

#include <algorithm>
#include <array>

#include "compiler/support/integers.h"

namespace cj::cuda {
namespace {

struct Architecture {
  int generation, multiprocessors, threads, tasks, shared_kib, f64_slowdown;
};

// From the table of compute capabilities in NVIDIA's programming guide.
constexpr std::array<Architecture, 9> architectures{{
    {75, 40, 1024, 16, 64, 32},
    {80, 108, 2048, 32, 164, 2},
    {86, 82, 1536, 16, 100, 64},
    {87, 16, 1536, 16, 164, 64},
    {89, 128, 1536, 24, 100, 64},
    {90, 132, 2048, 32, 228, 2},
    {100, 148, 2048, 32, 228, 2},
    {103, 148, 2048, 32, 228, 64},
    {120, 170, 1536, 24, 100, 64},
}};

}  // namespace

std::vector<Gpu> known_gpus() {
  std::vector<Gpu> gpus;
  for (const Architecture& architecture : architectures) {
    const Gpu gpu = gpu_of(architecture.generation);
    gpus.emplace_back(gpu).has_warpgroups = false;
    if (gpu.has_warpgroups) gpus.push_back(gpu);
  }
  return gpus;
}

Gpu gpu_of(int generation) {
  const auto* const later = std::ranges::upper_bound(architectures, generation, {}, &Architecture::generation);
  if (later == architectures.begin()) {
    fail(Fault::unsupported, "this GPU is {}, but the CUDA back end needs {} or later", isa_of(generation),
         isa_of(later->generation));
  }
  const Architecture& known = later[-1];
  const bool is_ampere_or_later = generation >= 80;
  const int64_t shared_bytes = known.shared_kib << 10;
  return {.generation = known.generation,
          .multiprocessors = known.multiprocessors,
          .threads = known.threads,
          .tasks = known.tasks,
          .shared_bytes = shared_bytes,
          .task_shared_bytes = shared_bytes - (is_ampere_or_later ? 1024 : 0),
          .f64_slowdown = known.f64_slowdown,
          .has_matrix_units = is_ampere_or_later,
          .has_warpgroups = generation == 90};
}

}  // namespace cj::cuda
