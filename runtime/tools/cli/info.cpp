#include "compiler/cuda/nvrtc.h"
#include "compiler/llvm/llvm.h"
#include "runtime/cuda/device.h"
#include "runtime/options/options.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/report.h"

namespace cj::cli {

int info(const Request& request) {
  const Cpu& cpu = host();
  Json report{{"version", CONVJIT_VERSION},      {"processor", cpu.name},    {"avx2", cpu.runs(Isa::avx2)},
              {"avx512", cpu.runs(Isa::avx512)}, {"l1_bytes", cpu.l1_bytes}, {"l2_bytes", cpu.l2_bytes}};
  const auto describe = [&](const char* key, const auto& describe_it) {
    try {
      report[key] = describe_it();
    } catch (const Error& error) {
      report[key] = fmt::format("none: {}", error.what());
    }
  };
  describe("options", [&] { return parse_options(request.options).canonical(); });
  describe("llvm", llvm::library_path);
  int driver_major = 0;
  describe("gpu", [&] {
    const cuda::Device& device = cuda::Device::numbered(
        parse_options_offline(request.options).backend == Backend::cuda ? parse_options(request.options).device : 0);
    driver_major = cuda::driver().version / 1000;
    return fmt::format("{}, as sm_{}, {} multiprocessors, driver for CUDA {}", device.name, device.gpu.generation,
                       device.gpu.multiprocessors, driver_major);
  });
  describe("nvrtc", [&] {
    const auto& [major, minor, path] = cuda::compiler(driver_major);
    return fmt::format("{}.{}, {}{}", major, minor, path,
                       0 < driver_major && driver_major < major ? ", too new for the driver" : "");
  });
  if (request.json) {
    print_json(report);
    return 0;
  }
  for (const auto& [key, value] : report.items())
    fmt::print("{:10} {}\n", key, value.is_string() ? value.get<std::string>() : value.dump());
  return 0;
}

}  // namespace cj::cli
