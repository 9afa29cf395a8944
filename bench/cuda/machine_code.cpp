#include "bench/cuda/machine_code.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/cuda/nvrtc.h"
#include "compiler/cuda/source.h"
#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "templates/operators.h"
#include "templates/problem/text.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"

namespace cj::bench {
namespace {

std::string listing_of(const Problem& problem, const Options& options) {
  const ir::Program program = lowered_program(problem, default_schedule(problem, options), options.target);
  const test::ScratchFolder folder;
  const std::string path = folder.path / "kernel.cubin";
  write_file(path, cuda::compile(cuda::write_source(program).text, options.isa).cubin);
  const auto [status, output] = test::shell(fmt::format("nvdisasm --print-code '{}' 2>&1", path));
  if (status != 0) fail(Fault::unsupported, "nvdisasm failed: {}", output);
  return output;
}

}  // namespace

std::optional<double> instructions_per_product(const Problem& problem, const Options& options,
                                               std::string_view multiplier) {
  struct Counts {
    int products = 0, instructions = 0;
  };
  const std::string listing = listing_of(problem, options);
  std::map<std::string_view, Counts> before_label;
  Counts so_far, best;
  for (const std::string_view line : split(listing, '\n')) {
    if (line.starts_with(".L_") && line.ends_with(':')) before_label[line.substr(0, line.size() - 1)] = so_far;
    if (line.find("*/") == std::string_view::npos || !line.ends_with(';')) continue;
    ++so_far.instructions;
    so_far.products += line.find(multiplier) != std::string_view::npos;
    const size_t target = line.find(".L_");
    if (line.find(" BRA") == std::string_view::npos || target == std::string_view::npos) continue;
    const auto start = before_label.find(line.substr(target, line.find(')', target) - target));
    if (start == before_label.end()) continue;
    const Counts loop{so_far.products - start->second.products, so_far.instructions - start->second.instructions};
    // The narrow function has the same products in a longer loop.
    if (std::pair(loop.products, -loop.instructions) > std::pair(best.products, -best.instructions)) best = loop;
  }
  if (best.products == 0) return std::nullopt;
  return static_cast<double>(best.instructions) / best.products;
}

}  // namespace cj::bench
