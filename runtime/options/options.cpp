#include "runtime/options/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "compiler/cuda/architecture.h"
#include "runtime/cuda/device.h"
#include "runtime/host/processors.h"
#include "runtime/options/families.h"
#include "templates/blocks/multiplier.h"
#include "templates/problem/fields.h"

namespace cj {
namespace {

constexpr auto keys = std::to_array<std::string_view>(
    {"backend", "isa", "cpu", "threads", "device", "schedule", "fallback", "packed_id", "math"});
enum class BackendWord { automatic, x86, interpreter, cuda, llvm };
constexpr std::array<std::string_view, 5> backends{"auto", "x86", "interpreter", "cuda", "llvm"};
constexpr std::array<std::string_view, 3> maths{"fast", "strict", "tf32"};

constexpr int offline_generation = 80;

Gpu gpu_named(const Field& isa) {
  const std::vector<Gpu> gpus = cuda::known_gpus();
  std::vector<std::string> names(gpus.size());
  std::ranges::transform(gpus, names.begin(), [](const Gpu& gpu) { return cuda::isa_of(gpu); });
  return gpus[isa.choice(std::vector<std::string_view>(names.begin(), names.end()))];
}

void resolve_gpu(const Fields& fields, bool uses_device, Options& options) {
  const std::optional<Field> isa = fields.find("isa"), number = fields.find("device");
  Gpu gpu = isa ? gpu_named(*isa) : cuda::gpu_of(offline_generation);
  const int64_t wanted = number ? number->integer(0) : 0;
  if (uses_device) {
    const cuda::Device& device = cuda::Device::numbered(number ? wanted : cuda::Device::current_number());
    const Gpu asked = std::exchange(gpu, device.gpu);
    if (isa && (asked.generation > gpu.generation || (asked.has_warpgroups && !gpu.has_warpgroups))) {
      isa->reject(fmt::format("is {} the {} of {}", asked.generation > gpu.generation ? "later than" : "not part of",
                              cuda::isa_of(gpu.generation), device.name),
                  Fault::unsupported);
    }
    options.device = device.number;
    options.processor = device.name;
    if (isa) {
      gpu.generation = asked.generation;
      gpu.has_matrix_units = asked.has_matrix_units;
      gpu.has_warpgroups = asked.has_warpgroups;
    }
  }
  options.isa = cuda::isa_of(gpu);
  options.target = priced(cuda::target_for(gpu), cuda::isa_of(gpu.generation));
}

void resolve_cpu(const Fields& fields, const Cpu& processor, bool will_run, Options& options) {
  const std::optional<Field> named = fields.find("isa"), model = fields.find("cpu");
  const bool is_automatic = fields.choice<BackendWord>("backend", backends) == BackendWord::automatic;
  const bool wants_xbyak = options.backend == Backend::x86 && !is_automatic;
  auto [isa, extensions] = named ? parse_isa(*named) : std::pair(processor.best, Extensions::none);
  if (named && wants_xbyak && !is_avx(isa)) named->reject("needs backend=llvm");
  if (isa == Isa::none || (wants_xbyak && !is_avx(isa))) isa = Isa::avx2;
  if (is_automatic && !is_avx(isa)) options.backend = Backend::llvm;
  if (will_run && options.backend != Backend::interpreter && !processor.runs(isa)) {
    constexpr std::array needs{"x86-64's instructions", "AVX2 and FMA", "AVX-512 F, BW, DQ and VL",
                               "AArch64's instructions"};
    fail(Fault::unsupported, "this processor ({}) lacks {}, which {} needs", processor.name,
         needs.at(static_cast<size_t>(isa)), named ? fmt::format("isa={}", named->value) : "the x86 back end");
  }
  const Extensions offered = processor.runs(isa) ? processor.extensions.at(static_cast<size_t>(isa)) : Extensions::none;
  if (named && will_run && options.backend != Backend::interpreter && !includes(offered, extensions))
    fail(Fault::unsupported, "this processor ({}) has {}{}, which is less than isa={}", processor.name, name_of(isa),
         spell(offered), named->value);
  // Code for tiles has not been run on hardware, so it has to be asked for.
  if (!named) extensions = without_tiles(offered);
  if (named && includes(extensions, Extensions::tiles) && options.backend != Backend::interpreter) {
    if (options.backend == Backend::llvm) named->reject("needs backend=x86");
    if (will_run && &processor == &host() && !request_tiles())
      fail(Fault::unsupported, "Linux does not let this process use AMX, which isa={} needs", named->value);
  }
  if (model && model->value != "host") options.cpu = model->value;
  options.processor = processor.name;
  options.isa = std::string(name_of(options.cpu_isa = isa)) + spell(extensions);
  options.target = priced_target(isa, options.cpu.empty() ? processor : cpu_named(options.cpu));
  options.target.extensions = extensions;
  // LLVM moves loads up, and would spill a tile that takes every register.
  if (options.backend == Backend::llvm) --options.target.vector_registers;
  options.target.threads = default_threads();
}

std::vector<std::uint64_t> packed_ids_of(const Field& field) {
  std::vector<std::uint64_t> ids;
  for (const std::string_view part : split(field.value, ',')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), ids.emplace_back());
    if (error != std::errc() || end != part.end())
      field.reject("must be decimal values of cj_packed_id, joined by commas");
  }
  return ids;
}

Options resolve(std::string_view text, const Cpu& processor, bool will_run) try {
  require_short(text, "the text of the options");
  const Fields fields(split_words(text), keys);
  const auto backend = fields.choice<BackendWord>("backend", backends);
  Options options{static_cast<Backend>(std::max(static_cast<int>(backend) - 1, 0))};
  if (options.backend != Backend::cuda) fields.forbid("device", "applies only with backend=cuda");
  const std::optional<Field> isa = fields.find("isa"), threads = fields.find("threads");
  if (threads && threads->integer(1) > most_threads)
    threads->reject(fmt::format("is out of range: the most is {}", most_threads));
  const bool names_gpu = isa && isa->value.starts_with("sm_");
  if (names_gpu && options.backend != Backend::cuda && options.backend != Backend::interpreter)
    isa->reject("applies only with backend=cuda or backend=interpreter");

  if (names_gpu || options.backend == Backend::cuda) {
    fields.forbid("cpu", "does not apply to a GPU");
    if (fields.flag("fallback")) fields.forbid("fallback", "does not apply to a GPU");
    resolve_gpu(fields, will_run && options.backend == Backend::cuda, options);
  } else {
    resolve_cpu(fields, processor, will_run, options);
    options.may_fall_back =
        will_run && (fields.find("fallback") ? fields.flag("fallback") : backend == BackendWord::automatic);
    if (threads) options.target.threads = threads->integer(1);
  }
  if (const std::optional<Field> schedule = fields.find("schedule")) options.schedule = schedule->value;
  if (const std::optional<Field> ids = fields.find("packed_id")) options.packed_ids = packed_ids_of(*ids);
  if (const auto math = fields.choice<size_t>("math", maths); math > 0) options.math = maths.at(math);
  return options;
} catch (const Error& error) {
  fail(error.fault(), "{}{}", error.fault() == Fault::invalid ? "options: " : "", error.what());
}

}  // namespace

std::string_view name_of(Backend backend) { return backends[static_cast<size_t>(backend) + 1]; }

std::pair<Isa, Extensions> parse_isa(const Field& field) {
  const std::vector<std::string_view> words = split(field.value, '+');
  const auto isa = static_cast<Isa>(Field{field.key, words.front()}.choice(isa_names));
  auto extensions = Extensions::none;
  for (const std::string_view word : std::span(words).subspan(1)) {
    const auto one =
        static_cast<Extensions>(1U << (std::ranges::find(extension_names, word) - extension_names.begin()));
    if (!includes(extensions_of(isa), one))
      field.reject(fmt::format("has an unknown extension; the most is {}{}", name_of(isa), spell(extensions_of(isa))));
    extensions = extensions | one;
  }
  return {isa, extensions};
}

Options Options::narrowed_to(ir::Scalar stored) const {
  Options narrow = *this;
  if (target.is_gpu()) return narrow;
  narrow.target.extensions = extensions_for(stored, target.extensions);
  narrow.isa = std::string(name_of(cpu_isa)) + spell(narrow.target.extensions);
  return narrow;
}

std::string Options::destination() const {
  const std::string workers =
      backend == Backend::cuda ? fmt::format("device={}", device) : fmt::format("threads={}", target.threads);
  return fmt::format("backend={} isa={}{}{} {}", name_of(backend), isa, cpu.empty() ? "" : " cpu=", cpu, workers);
}

std::string Options::canonical() const {
  return destination() + (may_fall_back ? " fallback=1" : "") + (math.empty() ? "" : fmt::format(" math={}", math)) +
         (target.has_cold_filter ? " cold_filter=1" : "") + (schedule.empty() ? "" : " schedule=") + schedule +
         (packed_ids.empty() ? "" : fmt::format(" packed_id={}", fmt::join(packed_ids, ","))) +
         (packed_schedule.empty() ? "" : " packed_schedule=") + packed_schedule;
}

Options parse_options(std::string_view text, const Cpu& processor) { return resolve(text, processor, true); }

Options parse_options_offline(std::string_view text) { return resolve(text, host(), false); }

const Cpu& cpu_named(std::string_view name) {
  std::vector<std::string_view> names{"host"};
  for (const Cpu& cpu : known_cpus()) names.emplace_back(cpu.name);
  const size_t number = Field{"cpu", name}.choice(names);
  return number == 0 ? host() : known_cpus()[number - 1];
}

}  // namespace cj
