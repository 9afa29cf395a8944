#include "runtime/jit/backends.h"

#include <fmt/ranges.h>

#include "compiler/llvm/link.h"
#include "compiler/llvm/llvm.h"
#include "compiler/llvm/source.h"
#include "compiler/support/environment.h"
#include "compiler/x86/x86.h"
#include "runtime/host/disk_cache.h"

namespace cj {
namespace {

struct Compiled {
  std::string compiler_path, code;
  std::string ptx;  // beside a CUBIN
};

/// Tells one compiler from another without loading it, which would take longer than all the rest of a hit.
std::string stamp_of(const std::string& path) {
  std::error_code ignored;
  return fmt::format("{} {}", std::filesystem::file_size(path, ignored),
                     std::filesystem::last_write_time(path, ignored).time_since_epoch().count());
}

Compiled cached(const std::string& key, const std::string& label, const std::function<Compiled()>& compile) {
  const DiskCache cache = DiskCache::from_environment();
  enum Field { description, compiler_path, compiler_stamp, code, ptx, count };
  if (auto entry = cache.find(key);
      entry && entry->size() == count && (*entry)[compiler_stamp] == stamp_of((*entry)[compiler_path]))
    return {std::move((*entry)[compiler_path]), std::move((*entry)[code]), std::move((*entry)[ptx])};
  Compiled fresh = compile();
  cache.store(key, {label, fresh.compiler_path, stamp_of(fresh.compiler_path), fresh.code, fresh.ptx});
  return fresh;
}

std::string llvm_object(const std::string& source, Isa isa, const std::string& label) {
  const std::string key =
      fmt::format("{} {}\n{}\n{}", name_of(isa), llvm::passes, environment(llvm::library_variable), source);
  return cached(key, label,
                [&] { return Compiled{llvm::library_path(), llvm::compile(source, isa, llvm::Form::object)}; })
      .code;
}

}  // namespace

std::unique_ptr<const Executable> cpu_executable(const ir::Program& program, const Options& options,
                                                 const std::string& label) {
  if (options.backend == Backend::interpreter) return make_interpreted(program);
  if (options.backend == Backend::x86) return make_executable(x86::compile(program, options.target));
  const Isa isa = options.cpu_isa;
  return make_executable(llvm::link(llvm_object(llvm::write_source(program, isa), isa, label), program));
}

cuda::Binary cuda_binary(const std::string& source, const std::string& isa, int driver_major,
                         const std::string& label) {
  const std::string key = fmt::format("{}\n{}\n{}\n{}", fmt::join(cuda::compiler_flags(isa), " "),
                                      environment(cuda::nvrtc_variable), driver_major, source);
  Compiled compiled = cached(key, label, [&] {
    const cuda::Compiler& nvrtc = cuda::compiler(driver_major);
    if (0 < driver_major && driver_major < nvrtc.major) {
      fail(Fault::unsupported,
           "the CUDA driver is too old: it has CUDA {0}, and NVRTC has {1}; install a driver for CUDA {1}, or name the "
           "NVRTC of CUDA {0} in {2}",
           driver_major, nvrtc.major, cuda::nvrtc_variable);
    }
    cuda::Binary binary = cuda::compile(source, isa);
    return Compiled{nvrtc.path, std::move(binary.cubin), std::move(binary.ptx)};
  });
  return {std::move(compiled.code), std::move(compiled.ptx), ""};
}

}  // namespace cj
