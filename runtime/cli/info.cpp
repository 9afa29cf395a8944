#include "runtime/cli/commands.h"
#include "runtime/cli/report.h"
#include "runtime/options.h"

namespace cj::cli {

int info(const Request& request) {
  const x86::Host& host = x86::host();
  Json report{{"version", CONVJIT_VERSION}, {"processor", host.name},           {"avx2", host.has_avx2},
              {"avx512", host.has_avx512},  {"l1_bytes", host.caches.l1_bytes}, {"l2_bytes", host.caches.l2_bytes}};
  // Without AVX2 there are no default options, and that is when the rest is wanted most.
  report["options"] = host.has_avx2 || !request.options.empty() ? parse_options(request.options).canonical()
                                                                : "none: the x86 back end needs AVX2 and FMA";
  if (request.json) {
    print_json(report);
    return 0;
  }
  for (const auto& [key, value] : report.items())
    fmt::print("{:10} {}\n", key, value.is_string() ? value.get<std::string>() : value.dump());
  return 0;
}

}  // namespace cj::cli
