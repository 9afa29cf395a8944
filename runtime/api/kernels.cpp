#include "runtime/api/kernels.h"

#include <cstdio>
#include <cstring>

#include "runtime/api/boundary.h"
#include "runtime/host/log.h"
#include "runtime/jit/cache.h"
#include "runtime/jit/specializer.h"
#include "runtime/jit/statistics.h"
#include "runtime/jit/tuning.h"
#include "templates/operators.h"

struct cj_kernel {
  std::shared_ptr<const cj::Kernel> shared;
};

namespace cj {
namespace {

// Not a string, so that exit handlers may still compile.
thread_local std::array<char, 4096> last_notes{};

void note(const std::string& text) {
  const size_t length = std::strlen(last_notes.data());
  if (!text.empty()) (void)std::snprintf(&last_notes[length], last_notes.size() - length, "%s\n", text.c_str());
}

const Kernel& kernel_of(const cj_kernel* handle) { return *non_null(handle, "the kernel").shared; }

template <class Answer, class Question>
Answer inspect(const cj_kernel* handle, Answer fallback, const Question& question) noexcept {
  guarded([&] { fallback = question(kernel_of(handle)); });
  return fallback;
}

template <class Answer, class Question>
Answer inspect(const cj_kernel* handle, int index, Answer fallback, const Question& question) noexcept {
  return inspect(handle, fallback, [&](const Kernel& kernel) {
    if (index < 0 || index >= std::ssize(kernel.arguments)) {
      fail(Fault::invalid, "there is no argument {}: the kernel has {}", index, kernel.arguments.size());
    }
    return question(kernel.arguments[index]);
  });
}

KernelCache& cache() {
  // Never destroyed, since other threads may compile while the process exits.
  static auto* const only = new KernelCache;
  return *only;
}

/// Neither text can hold a null character, so the joined texts are unambiguous.
std::string joined(std::string_view first, std::string_view second, std::uint64_t generation) {
  std::string text;
  text.reserve(first.size() + second.size() + 2 + sizeof generation);
  text.append(first).append(1, '\0').append(second).append(1, '\0');
  return text += std::to_string(generation);
}

KernelCache::Shared compile(std::string_view problem_text, std::string_view options_text) {
  const ForkDelay delay;
  require_short(problem_text, "the problem");
  require_short(options_text, "the text of the options");
  if (KernelCache::Shared kernel = cache().find(joined(problem_text, options_text, records_generation())))
    return kernel;
  const DefaultArithmetic arithmetic;
  const std::unique_ptr<const Problem> problem = parse_problem(problem_text);
  Options options = parse_options(options_text);
  const auto [records, generation] = loaded_records();
  options.records = records;
  // The same words may mean another device in another thread.
  return cached_kernel(*problem, options, generation,
                       options.backend == Backend::cuda ? "" : joined(problem_text, options_text, generation));
}

/// Keeps what `action` returns for cj_last_notes.
template <class Action>
cj_status noting(const Action& action) {
  return guarded([&] {
    const DefaultArithmetic arithmetic;
    last_notes[0] = '\0';
    for (const std::string& text : action()) {
      note(text);
      log_if_asked(text);
    }
  });
}

cj_status execute(const cj_kernel* handle, ir::Phase phase, void* const* arguments, const cj_execution* how) {
  return guarded([&] {
    check_execution(how);
    kernel_of(handle).execute(phase, arguments, how);
  });
}

}  // namespace

KernelCache::Shared cached_kernel(const Problem& problem, const Options& options, std::uint64_t generation,
                                  const std::string& spelling) {
  const std::string key = joined(problem.canonical(), options.canonical(), generation);
  return cache().find_or_compile(key, spelling.empty() ? key : spelling, [&] { return specialize(problem, options); });
}

cj_status compile_into(cj_kernel** kernel, const std::function<KernelCache::Shared()>& compile) noexcept {
  return guarded([&] {
    last_notes[0] = '\0';
    non_null(kernel, "the place for the kernel") = nullptr;
    KernelCache::Shared compiled = compile();
    note(compiled->note);
    note(compiled->note_on_hardware);
    *kernel = std::make_unique<cj_kernel>(cj_kernel{std::move(compiled)}).release();
  });
}

}  // namespace cj

using cj::Argument;
using cj::inspect;
using cj::Kernel;

const char* cj_version() { return CONVJIT_VERSION; }

cj_status cj_compile(const char* problem, const char* options, cj_kernel** kernel) {
  return cj::compile_into(kernel,
                          [=] { return cj::compile(&cj::non_null(problem, "the problem"), options ? options : ""); });
}

void cj_release(cj_kernel* kernel) { delete kernel; }

const char* cj_kernel_problem(const cj_kernel* kernel) {
  return inspect<const char*>(kernel, nullptr, [](const Kernel& k) { return k.problem.c_str(); });
}
const char* cj_kernel_schedule(const cj_kernel* kernel) {
  return inspect<const char*>(kernel, nullptr, [](const Kernel& k) { return k.schedule.c_str(); });
}
const char* cj_kernel_origin(const cj_kernel* kernel) {
  return inspect<const char*>(kernel, nullptr, [](const Kernel& k) { return k.origin.c_str(); });
}
const char* cj_kernel_backend(const cj_kernel* kernel) {
  return inspect<const char*>(kernel, nullptr, [](const Kernel& k) { return k.backend.c_str(); });
}
uint64_t cj_packed_id(const cj_kernel* kernel) {
  return inspect<uint64_t>(kernel, 0, [](const Kernel& k) { return k.packed_id; });
}

int cj_kernel_device(const cj_kernel* kernel) {
  return inspect(kernel, -1, [](const Kernel& k) { return k.device(); });
}

int cj_argument_count(const cj_kernel* kernel) {
  return inspect(kernel, 0, [](const Kernel& k) { return static_cast<int>(k.arguments.size()); });
}
int cj_argument_index(const cj_kernel* kernel, const char* name) {
  return inspect(kernel, -1, [&](const Kernel& k) { return static_cast<int>(k.index_of(name ? name : "")); });
}
const char* cj_argument_name(const cj_kernel* kernel, int index) {
  return inspect<const char*>(kernel, index, nullptr, [](const Argument& a) { return a.name.c_str(); });
}
size_t cj_argument_bytes(const cj_kernel* kernel, int index) {
  return inspect<size_t>(kernel, index, 0, [](const Argument& a) { return a.bytes(); });
}
cj_role cj_argument_role(const cj_kernel* kernel, int index) {
  static constexpr std::array roles{CJ_ROLE_INPUT, CJ_ROLE_CONSTANT, CJ_ROLE_OUTPUT, CJ_ROLE_PACKED, CJ_ROLE_SCRATCH};
  return inspect(kernel, index, CJ_ROLE_NONE, [](const Argument& a) { return roles[static_cast<int>(a.role)]; });
}
cj_type cj_argument_type(const cj_kernel* kernel, int index) {
  static constexpr std::array types{CJ_TYPE_F32, CJ_TYPE_F64, CJ_TYPE_F16, CJ_TYPE_BF16, CJ_TYPE_BYTES,
                                    CJ_TYPE_I64, CJ_TYPE_I32, CJ_TYPE_U64, CJ_TYPE_I32,  CJ_TYPE_I8};
  return inspect(kernel, index, CJ_TYPE_NONE, [](const Argument& a) {
    return a.is_boolean                    ? CJ_TYPE_BOOL
           : a.is_tensor() && !a.is_opaque ? types[static_cast<int>(a.scalar)]
                                           : CJ_TYPE_BYTES;
  });
}
int cj_argument_rank(const cj_kernel* kernel, int index) {
  return inspect(kernel, index, 0,
                 [](const Argument& a) { return a.is_opaque ? 1 : static_cast<int>(a.shape.size()); });
}
const int64_t* cj_argument_shape(const cj_kernel* kernel, int index) {
  return inspect<const int64_t*>(kernel, index, nullptr,
                                 [](const Argument& a) { return a.is_opaque ? &a.opaque_bytes : a.shape.data(); });
}
const int64_t* cj_argument_strides(const cj_kernel* kernel, int index) {
  return inspect<const int64_t*>(kernel, index, nullptr, [](const Argument& a) { return a.strides.data(); });
}
int cj_argument_block(const cj_kernel* kernel, int index) {
  return inspect(kernel, index, 0,
                 [](const Argument& a) { return a.is_opaque ? 1 : static_cast<int>(a.layout.block); });
}

cj_status cj_prepare(const cj_kernel* kernel, void* const* arguments, const cj_execution* how) {
  return cj::execute(kernel, cj::ir::Phase::prepare, arguments, how);
}
cj_status cj_run(const cj_kernel* kernel, void* const* arguments, const cj_execution* how) {
  return cj::execute(kernel, cj::ir::Phase::run, arguments, how);
}

cj_status cj_records_load(const char* path) {
  return cj::noting([&] {
    if (!path) cj::fail(cj::Fault::invalid, "the path is null");
    return cj::load_records(path);
  });
}
cj_status cj_tune(const char* problem, const char* options, double seconds, const char* path) {
  return cj::noting([&] {
    if (!problem) cj::fail(cj::Fault::invalid, "the problem is null");
    const auto [parsed, resolved] = [&] {
      const cj::ForkDelay delay;  // which must not last through the search
      return std::pair(cj::parse_problem(problem), cj::parse_options(options ? options : ""));
    }();
    return cj::tune_and_load(*parsed, resolved, seconds, path ? path : "");
  });
}
void cj_records_clear() { cj::guarded(cj::clear_records); }
const char* cj_last_notes() { return cj::last_notes.data(); }

void cj_cache_set_limit(size_t bytes) {
  cj::guarded([&] { cj::cache().set_limit(bytes); });
}
void cj_cache_clear() {
  cj::guarded([] { cj::cache().clear(); });
}
size_t cj_cache_bytes() {
  size_t bytes = 0;
  cj::guarded([&] { bytes = cj::cache().bytes(); });
  return bytes;
}

void cj_statistics_enable(int is_on) { cj::statistics::is_on = is_on != 0; }
void cj_statistics_reset() { cj::guarded(cj::statistics::reset); }
cj_status cj_statistics_read(const cj_statistics** statistics) {
  return cj::guarded([&] {
    cj::non_null(statistics, "the place for the statistics") = nullptr;
    *statistics = cj::statistics::read();
  });
}
void cj_statistics_release(const cj_statistics* statistics) { cj::statistics::release(statistics); }
