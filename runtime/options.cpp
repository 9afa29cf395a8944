#include "runtime/options.h"

#include <algorithm>
#include <utility>

#include "compiler/cuda/architecture.h"
#include "compiler/x86/x86.h"
#include "runtime/cuda/device.h"
#include "runtime/executor.h"
#include "templates/fields.h"

namespace cj {
namespace {

constexpr std::array<std::string_view, 5> keys{"backend", "isa", "threads", "device", "schedule"};
enum class BackendWord { automatic, x86, interpreter, llvm, cuda };
constexpr std::array<std::string_view, 5> backends{"auto", "x86", "interpreter", "llvm", "cuda"};
constexpr std::array<std::string_view, 2> isas{"avx2", "avx512"};
constexpr int64_t most_threads = 1 << 16;

constexpr int offline_generation = 80;

int generation_of(const Field& isa) {
  const std::vector<int> generations = cuda::known_generations();
  std::vector<std::string> names(generations.size());
  std::ranges::transform(generations, names.begin(), cuda::isa_of);
  return generations[isa.choice(std::vector<std::string_view>(names.begin(), names.end()))];
}

void resolve_gpu(const Fields& fields, bool uses_device, Options& options) {
  const std::optional<Field> isa = fields.find("isa"), number = fields.find("device");
  const int generation = isa ? generation_of(*isa) : offline_generation;
  const int64_t wanted = number ? number->integer(0) : 0;
  options.target = cuda::target_for(generation);
  if (uses_device) {
    const cuda::Device& device = cuda::Device::numbered(number ? wanted : cuda::Device::current_number());
    if (isa && generation > device.gpu.generation)
      isa->reject(fmt::format("is later than the {} of {}", cuda::isa_of(device.gpu.generation), device.name),
                  Fault::unsupported);
    options.device = device.number;
    const Gpu asked = std::exchange(options.target.gpu, device.gpu);
    if (isa) options.target.gpu.generation = asked.generation;
    if (isa) options.target.gpu.has_matrix_units = asked.has_matrix_units;
  }
  options.isa = cuda::isa_of(options.target.gpu.generation);
}

void resolve_cpu(const Fields& fields, const x86::Host& host, Options& options) {
  const std::optional<Field> isa = fields.find("isa");
  const bool is_avx512 = isa ? isa->choice(isas) == 1 : host.has_avx512;
  if (options.backend == Backend::x86 && !(is_avx512 ? host.has_avx512 : host.has_avx2)) {
    fail(Fault::unsupported, "this processor ({}) lacks {}", host.name,
         is_avx512 ? "AVX-512 F, BW, DQ and VL, which isa=avx512 needs" : "AVX2 and FMA, which the x86 back end needs");
  }
  options.isa = isas[is_avx512 ? 1 : 0];
  options.target = is_avx512 ? x86::avx512_target() : x86::avx2_target();
  options.target.vector_passes = is_avx512 && host.halves_avx512 ? 2 : 1;
  options.target.l1_bytes = host.caches.l1_bytes;
  options.target.l1_ways = host.caches.l1_ways;
  options.target.l2_bytes = host.caches.l2_bytes;

  options.target.threads = processor_count();
}

Options resolve(std::string_view text, const x86::Host& host, bool may_use_device) try {
  const Fields fields(split_words(text), keys);
  const auto backend = fields.choice<BackendWord>("backend", backends);
  if (backend == BackendWord::llvm) fields.require("backend").reject("is not supported yet", Fault::unsupported);
  Options options{backend == BackendWord::interpreter ? Backend::interpreter
                  : backend == BackendWord::cuda      ? Backend::cuda
                                                      : Backend::x86};
  if (options.backend != Backend::cuda) fields.forbid("device", "applies only with backend=cuda");
  const std::optional<Field> isa = fields.find("isa"), threads = fields.find("threads");
  if (threads && threads->integer(1) > most_threads)
    threads->reject(fmt::format("is out of range: the most is {}", most_threads));
  const bool names_gpu = isa && isa->value.starts_with("sm_");
  if (names_gpu && options.backend == Backend::x86)
    isa->reject("applies only with backend=cuda or backend=interpreter");

  if (names_gpu || options.backend == Backend::cuda) {
    resolve_gpu(fields, may_use_device && options.backend == Backend::cuda, options);
  } else {
    resolve_cpu(fields, host, options);
    if (threads) options.target.threads = threads->integer(1);
  }
  if (const std::optional<Field> schedule = fields.find("schedule")) options.schedule = schedule->value;
  return options;
} catch (const Error& error) {
  fail(error.fault(), "{}{}", error.fault() == Fault::invalid ? "options: " : "", error.what());
}

}  // namespace

std::string Options::canonical() const {
  const std::string workers =
      backend == Backend::cuda ? fmt::format("device={}", device) : fmt::format("threads={}", target.threads);
  return fmt::format("backend={} isa={} {}{}{}", std::array{"x86", "interpreter", "cuda"}[static_cast<int>(backend)],
                     isa, workers, schedule.empty() ? "" : " schedule=", schedule);
}

Options parse_options(std::string_view text, const x86::Host& host) { return resolve(text, host, true); }

Options parse_options_offline(std::string_view text) { return resolve(text, x86::host(), false); }

}  // namespace cj
