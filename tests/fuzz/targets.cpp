// libFuzzer's entry. CONVJIT_FUZZ names the parser. Any input may be refused, but only with an error for users.
#include <fmt/format.h>

#include <cstdlib>
#include <map>
#include <set>

#include "compiler/ir/verify.h"
#include "compiler/support/environment.h"
#include "compiler/x86/x86.h"
#include "runtime/host/files.h"
#include "runtime/jit/model.h"
#include "runtime/onnx/reader.h"
#include "runtime/tools/cli/npy.h"
#include "runtime/tools/import/import.h"
#include "templates/operators.h"

namespace cj::test {
namespace {

void require(bool holds, std::string_view claim) {
  if (!holds) fail(Fault::internal, "{} does not hold", claim);
}

void require_fixed_spelling(const Problem& problem) try {
  require(parse_problem(problem.canonical())->canonical() == problem.canonical(), problem.canonical());
} catch (const Error& error) {
  fail(Fault::internal, "{}: {}", problem.canonical(), error.what());
}

/// A problem, and options on a second line. It goes as far as the x86 back end's bytes.
void problem(std::string_view text) {
  const std::vector<std::string_view> lines = split(text, '\n');
  const auto parsed = parse_problem(lines.front());
  require_fixed_spelling(*parsed);
  const Options options = parse_options_offline(lines.size() > 1 ? lines[1] : "");
  const Scheduled plan = plan_for(*parsed, options);
  if (options.backend == Backend::x86) x86::compile(plan.program, options.target);
}

void list(std::string_view text) {
  for (const ListedProblem& listed : parse_problem_list(text, "list")) require_fixed_spelling(*listed.problem);
}

void npy(std::string_view bytes) {
  const cli::Npy array = cli::parse_npy(bytes);
  require(std::ssize(array.values) == measure::element_count(array.shape), "an element for each place");
}

void records(std::string_view text) {
  Records all;
  all.add(text, "records");
  for (const auto& [spelling, rivals] : all.by_problem()) {
    for (const Record& record : rivals) {
      Records again;
      again.add(record.spell(), "again");
      require(again.of(spelling).size() == 1, record.spell());
    }
  }
  all.notes_for({});
}

void imports(std::string_view text) {
  std::set<const Problem*> seen;  // a shape may stand a thousand times
  for (const ListedProblem& listed : importing::convert(text, "import", "", "").problems) {
    if (seen.insert(listed.problem.get()).second) require_fixed_spelling(*listed.problem);
  }
}

/// It goes as far as the x86 back end's bytes. The second length for the open extents is cut into chunks and strips.
void model(std::string_view bytes) {
  const Network network(onnx::parse_model(bytes, std::nullopt));
  Options options = parse_options_offline("backend=x86 isa=avx2 threads=2");
  for (const int64_t length : {5, 53}) {
    std::vector<graph::Shape> shapes;
    for (const graph::Model::Input& input : network.model().inputs)
      std::ranges::replace(shapes.emplace_back(input.shape.value_or(graph::Shape{-1})), -1, length);
    for (const auto& [step, program] : network.plan(shapes, options).steps) {
      ir::verify(program);
      x86::compile(program, options.target);
    }
    options.schedule = "strips:rows=2";
  }
}

}  // namespace
}  // namespace cj::test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace cj::test;
  static const auto target =
      std::map<std::string, void (*)(std::string_view)>{{"problem", problem}, {"list", list},       {"npy", npy},
                                                        {"model", model},     {"records", records}, {"import", imports}}
          .at(cj::environment("CONVJIT_FUZZ"));
  try {
    target({bytes, size});
  } catch (const cj::Error& error) {
    if (error.fault() == cj::Fault::internal) throw;
  }
  return 0;
}
