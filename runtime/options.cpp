#include "runtime/options.h"

#include "compiler/x86/x86.h"
#include "runtime/executor.h"
#include "templates/fields.h"

namespace cj {
namespace {

constexpr std::array<std::string_view, 5> keys{"backend", "isa", "threads", "device", "schedule"};
enum class BackendWord { automatic, x86, interpreter, llvm, cuda };
constexpr std::array<std::string_view, 5> backends{"auto", "x86", "interpreter", "llvm", "cuda"};
constexpr std::array<std::string_view, 2> isas{"avx2", "avx512"};
constexpr int64_t most_threads = 1 << 16;

Options resolve(const Fields& fields, const x86::Host& host) {
  const auto backend = fields.choice<BackendWord>("backend", backends);
  if (backend >= BackendWord::llvm) fields.require("backend").reject("is not supported yet", Fault::unsupported);
  fields.forbid("device", "applies only with backend=cuda");

  Options options;
  options.backend = backend == BackendWord::interpreter ? Backend::interpreter : Backend::x86;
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

  const std::optional<Field> threads = fields.find("threads");
  options.target.threads = threads ? threads->integer(1) : processor_count();
  if (threads && options.target.threads > most_threads)
    threads->reject(fmt::format("is out of range: the most is {}", most_threads));
  if (const std::optional<Field> schedule = fields.find("schedule")) options.schedule = schedule->value;
  return options;
}

}  // namespace

std::string Options::canonical() const {
  return fmt::format("backend={} isa={} threads={}{}{}", backend == Backend::x86 ? "x86" : "interpreter", isa,
                     target.threads, schedule.empty() ? "" : " schedule=", schedule);
}

Options parse_options(std::string_view text, const x86::Host& host) {
  try {
    return resolve(Fields(split_words(text), keys), host);
  } catch (const Error& error) {
    fail(error.fault(), "options: {}", error.what());
  }
}

}  // namespace cj
