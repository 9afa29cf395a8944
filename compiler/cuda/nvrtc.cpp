#include "compiler/cuda/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "compiler/cuda/source.h"
#include "compiler/support/environment.h"
#include "compiler/support/library.h"

namespace cj::cuda {
namespace {

constexpr int out_of_memory = 1, invalid_option = 5, builtins_failure = 7;
constexpr std::string_view entry_heading = "Compiling entry function '";  // in the log

std::vector<std::string> nvrtc_files(int driver_major) {
  std::vector<std::string> folders{""}, files;
  for (const std::string& toolkit : {environment("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) folders.push_back(toolkit + "/lib64/");
  }
  for (const std::string& folder : folders)
    files.insert(files.end(), {folder + "libnvrtc.so.13", folder + "libnvrtc.so.12"});
  if (driver_major == 12)
    std::ranges::stable_partition(files, [](const std::string& file) { return file.ends_with("12"); });
  return files;
}

struct Nvrtc {
  using Handle = struct Opaque*;
  struct Output {
    int (*size)(Handle, size_t*);
    int (*get)(Handle, char*);

    std::string of(Handle program) const {
      size_t bytes = 0;
      size(program, &bytes);
      std::string text(bytes, '\0');
      if (bytes > 0) get(program, text.data());
      return text;
    }
  };

  explicit Nvrtc(int driver_major)
      : library("NVRTC", nvrtc_variable, nvrtc_files(driver_major),
                "install the CUDA toolkit 12 or later, or the Python package nvidia-cuda-nvrtc, whose libnvrtc.so "
                "other programs than Python must name in CONVJIT_NVRTC") {
    int (*version)(int*, int*) = nullptr;
    library.bind(version, "nvrtcVersion");
    version(&identity.major, &identity.minor);
    if (identity.major < 12) library.reject(fmt::format("is too old: this is {}.{}", identity.major, identity.minor));
    identity.path = library.path();
    library.bind(create, "nvrtcCreateProgram");
    library.bind(compile, "nvrtcCompileProgram");
    library.bind(destroy, "nvrtcDestroyProgram");
    library.bind(describe, "nvrtcGetErrorString");
    for (const auto& [output, name] :
         {std::pair{&cubin, "nvrtcGetCUBIN"}, {&ptx, "nvrtcGetPTX"}, {&log, "nvrtcGetProgramLog"}}) {
      library.bind(output->get, name);
      library.bind(output->size, fmt::format("{}Size", name).c_str());
    }
    // NVRTC opens its other half by name alone, which fails outside the search path unless it is loaded already.
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", identity.major, identity.minor);
    dlopen(std::filesystem::path(identity.path).replace_filename(builtins).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  const Library library;
  Compiler identity{};
  int (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*compile)(Handle, int, const char* const*) = nullptr;
  int (*destroy)(Handle*) = nullptr;
  const char* (*describe)(int) = nullptr;
  Output cubin{}, ptx{}, log{};
};

const Nvrtc& nvrtc(int driver_major = 0) {
  static const auto* const only = new Nvrtc(driver_major);
  return *only;
}

std::string without_null(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

/// The number that stands just before `unit`.
int64_t count_before(std::string_view text, std::string_view unit) {
  const size_t end = text.find(unit);
  if (end == std::string_view::npos) fail(Fault::internal, "the assembler's log does not mention{}", unit);
  const size_t begin = text.find_last_not_of("0123456789", end - 1) + 1;
  return std::stoll(std::string(text.substr(begin, end - begin)));
}

Binary compile_once(const std::string& source, const std::string& isa) {
  const Nvrtc& api = nvrtc();
  const CompilerInUse use(api.library);
  std::vector<std::string> flags = compiler_flags(isa);
  // A hit in NVRTC's own cache would have no log.
  if (std::pair(api.identity.major, api.identity.minor) >= std::pair(12, 9)) flags.emplace_back("--no-cache");
  std::vector<const char*> words(flags.size());
  std::ranges::transform(flags, words.begin(), &std::string::c_str);

  Nvrtc::Handle program = nullptr;
  int status = api.create(&program, source.c_str(), "convjit.cu", 0, nullptr, nullptr);
  const std::unique_ptr<Nvrtc::Handle, int (*)(Nvrtc::Handle*)> owner(status == 0 ? &program : nullptr, api.destroy);
  if (status == 0) status = api.compile(program, static_cast<int>(words.size()), words.data());
  const std::string log = owner ? without_null(api.log.of(program)) : "";
  if (status == invalid_option) {
    fail(Fault::unsupported, "NVRTC {}.{} cannot compile for {}; install a later CUDA toolkit, or pass an earlier isa",
         api.identity.major, api.identity.minor, isa);
  }
  if (status == builtins_failure) api.library.reject("cannot load libnvrtc-builtins");
  if (status != 0)
    fail(status == out_of_memory ? Fault::out_of_memory : Fault::internal, "NVRTC failed with {}: {}",
         api.describe(status), log);
  return {api.cubin.of(program), without_null(api.ptx.of(program)), log};
}

}  // namespace

const Compiler& compiler(int driver_major) { return nvrtc(driver_major).identity; }

std::vector<std::string> compiler_flags(const std::string& isa) {
  return {"--gpu-architecture=" + isa, "--std=c++17", "--fmad=false", "--disable-warnings", "--ptxas-options=-v"};
}

// Left to itself the assembler saves registers so that more blocks fit, and at times it spills to get there.
Binary compile(const std::string& source, const std::string& isa) {
  Binary binary = compile_once(source, isa);
  std::string roomy = source;
  for (size_t at = 0; (at = binary.log.find(entry_heading, at)) != std::string::npos;) {
    at += entry_heading.size();
    const std::string function = binary.log.substr(at, binary.log.find('\'', at) - at);
    if (resources_of(binary, function).stack_bytes > 0) roomy = with_all_registers(roomy, function);
  }
  return roomy == source ? binary : compile_once(roomy, isa);
}

Resources resources_of(const Binary& binary, std::string_view function) {
  const size_t start = binary.log.find(fmt::format("{}{}'", entry_heading, function));
  const std::string_view entry = std::string_view(binary.log).substr(std::min(start, binary.log.size()));
  return {count_before(entry, " registers"), count_before(entry, " bytes stack frame"),
          count_before(entry, " bytes spill stores")};
}

}  // namespace cj::cuda
