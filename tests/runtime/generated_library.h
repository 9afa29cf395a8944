// Generates a library for some problems, links it to a plain C program, and checks what that computes.
#pragma once

#include <cstring>
#include <deque>

#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/aot/library.h"
#include "runtime/tools/measure/check.h"
#include "templates/operators.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {

class GeneratedLibrary {
 public:
  /// The kernels that `jit_options` give lay out the data, and say how close the results must be.
  GeneratedLibrary(const std::vector<std::string>& problems, const std::vector<std::string>& targets,
                   const std::string& options, const std::string& jit_options) {
    std::string list, input;
    for (size_t i = 0; i < problems.size(); ++i) list += fmt::format("p{}: {}\n", i, problems[i]);
    const aot::Library library =
        aot::generate("net", parse_problem_lines(list, "list", ""), "list", aot::parse_targets(targets, options));
    std::string program = start;
    for (const aot::Unit& unit : library.units) {
      const auto kernel = specialize(*unit.problem, parse_options(jit_options));
      const measure::Arrays tensors = measure::random_tensors(*unit.problem, 1);
      const Case& added = cases_.emplace_back(kernel, tensors);
      program += call_of(unit, cases_.size() % 2 == 0);
      for (size_t i = 0; unit.arguments[i].is_tensor(); ++i) input += added.bytes_of(i);
    }
    write_files({{path("net.h"), library.header},
                 {path("libnet.a"), library.archive},
                 {path("main.c"), program + "return 0; }\n"},
                 {path("input"), input}});
  }

  void link(const std::string& compiler, const std::string& flags = "") const {
    const Outcome outcome = in_folder(
        fmt::format("{} -std=c11 -Wall -Wextra -Wpedantic -Werror main.c libnet.a {} -o main", compiler, flags));
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_EQ(outcome.output, "");
  }
  Outcome run(const std::string& prefix = "") const { return in_folder(prefix + " ./main < input > output"); }

  /// After a run.
  void expect_right(bool has_the_jits_bits) {
    const std::string output = read_file(path("output"));
    size_t at = 0;
    for (const Case& one : cases_) {
      SCOPED_TRACE(one.kernel->problem);
      const measure::Trial theirs(one.kernel, one.tensors);
      if (has_the_jits_bits) theirs.run();
      for (size_t i = 0; i < one.kernel->arguments.size(); ++i) {
        const size_t bytes = one.kernel->arguments[i].bytes();
        if (one.kernel->arguments[i].role != Role::output) continue;
        ASSERT_LE(at + bytes, output.size());
        EXPECT_TRUE(!has_the_jits_bits || std::memcmp(theirs.fetch(i), &output[at], bytes) == 0);
        std::memcpy(theirs.pointers()[i], &output[std::exchange(at, at + bytes)], bytes);
      }
      const measure::Verdict verdict = measure::compare(*one.kernel, theirs, one.expected);
      EXPECT_LE(verdict.error, verdict.bound);
    }
  }

  Outcome in_folder(const std::string& command) const {
    return shell(fmt::format("cd '{}' && ({}) 2>&1", path(""), command));
  }

 private:
  struct Case {
    Case(const std::shared_ptr<const Kernel>& kernel, const measure::Arrays& drawn)
        : kernel(kernel),
          trial(kernel, drawn),
          tensors(trial.read_all()),
          expected(measure::reference(*parse_problem(kernel->problem), tensors)) {}
    std::string bytes_of(size_t i) const {
      return {reinterpret_cast<const char*>(trial.fetch(i)), kernel->arguments[i].bytes()};
    }

    std::shared_ptr<const Kernel> kernel;
    measure::Trial trial;
    measure::Arrays tensors;
    measure::Outputs expected;
  };

  // Each argument ends near a page that faults. Tasks run backward.
  static constexpr const char* start = R"(#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "net.h"
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void**, int), cuCtxPushCurrent_v2(void*), cuCtxPopCurrent_v2(void**);
int cuStreamCreate(void**, unsigned), cuStreamSynchronize(void*), cuMemAlloc_v2(void**, size_t);
int cuMemcpyHtoD_v2(void*, const void*, size_t), cuMemcpyDtoH_v2(void*, const void*, size_t);
void* memory(size_t bytes, size_t alignment) {
  const size_t page = 1 << 16, room = (bytes / page + 1) * page;
  char* all = mmap(NULL, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(all, room + (getenv("UNFENCED") ? page : 0), PROT_READ | PROT_WRITE);
  return memset(all + (room - bytes) / alignment * alignment, 0xff, bytes);
}
void backward(void* calls, int64_t count, void (*task)(void*, int64_t), void* closure) {
  if (++*(int*)calls == 1) fputs("parallel\n", stderr);
  while (count-- > 0) task(closure, count);
}
#define CHECK(call) { const int status = call; if (status != 0) return status; }
int main(void) {
#ifdef ON_GPU
  void *context, *stream;
  CHECK(cuInit(0) + cuDevicePrimaryCtxRetain(&context, 0) + cuCtxPushCurrent_v2(context) + cuStreamCreate(&stream, 1) + cuCtxPopCurrent_v2(&context))
#else
  int calls = 0;
  fprintf(stderr, "%s\n", net_target() ? net_target() : "none");
#endif
)";

  static std::string call_of(const aot::Unit& unit, bool is_odd_one) {
    std::string text = "{\n", name = unit.names.front();
    const auto size = [&](const Argument& argument) {
      std::string macro = fmt::format("{}_{}_BYTES", name, argument.name);
      std::ranges::transform(macro, macro.begin(), [](char c) { return static_cast<char>(std::toupper(c)); });
      return macro;
    };
    for (const Argument& argument : unit.arguments) {
      text += fmt::format("void* {} = memory({}, {});\n", argument.name, size(argument),
                          is_odd_one ? argument.alignment() : 64);
      if (argument.is_tensor())
        text += fmt::format("CHECK(fread({0}, 1, {1}, stdin) != {1})\n", argument.name, size(argument));
    }
    // The generated functions are called with no context, and must find their own.
    const auto in_context = [](const std::string& calls) {
      return "CHECK(cuCtxPushCurrent_v2(context))\n" + calls + "CHECK(cuCtxPopCurrent_v2(&context))\n";
    };
    std::string uploads, downloads = "CHECK(cuStreamSynchronize(stream))\n";
    for (const Argument& argument : unit.arguments) {
      uploads += fmt::format(
          "void* gpu_{0};\nCHECK(cuMemAlloc_v2(&gpu_{0}, {1} + 64))\ngpu_{0} = (char*)gpu_{0} + {2};\n"
          "CHECK(cuMemcpyHtoD_v2(gpu_{0}, {0}, {1}))\n",
          argument.name, size(argument), is_odd_one ? argument.alignment() : 64);
      downloads += fmt::format("CHECK(cuMemcpyDtoH_v2({0}, gpu_{0}, {1}))\n", argument.name, size(argument));
    }
    if (unit.is_for_gpu()) text += in_context(uploads + "CHECK(cuStreamSynchronize(NULL))\n");
    for (const aot::Entry& entry : aot::entries_of(unit, name)) {
      text += fmt::format("CHECK({}(", entry.name);
      for (const size_t number : entry.parameters)
        text += (unit.is_for_gpu() ? "gpu_" : "") + unit.arguments[number].name + ", ";
      text += unit.is_for_gpu() ? "stream))\n" : is_odd_one ? "NULL, NULL))\n" : "backward, &calls))\n";
    }
    if (unit.is_for_gpu()) text += in_context(downloads);
    for (const Argument& argument : unit.arguments) {
      if (argument.role == Role::output)
        text += fmt::format("fwrite({}, 1, {}, stdout);\n", argument.name, size(argument));
    }
    return text + "}\n";
  }

  std::string path(const char* name) const { return folder_.path / name; }

  ScratchFolder folder_;
  std::deque<Case> cases_;
};

}  // namespace cj::test
