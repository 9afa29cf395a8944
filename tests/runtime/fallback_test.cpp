#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <iostream>

#include "tests/runtime/throws.h"

namespace cj::test {
namespace {

using ::testing::ExitedWithCode;

/// From now on, this process fails to make memory executable.
void deny_executable_memory(int error) {
  std::array<sock_filter, 6> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(error)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    _exit(99);
}

/// In a child, which reports on standard error.
void compile_denied(int error, const char* options) {
  deny_executable_memory(error);
  setenv("CONVJIT_VERBOSE", "1", 1);
  cj_cache_clear();
  convjit::reset_statistics();
  try {
    const convjit::Kernel kernel("avgpool input=1x1x4 kernel=4", options);
    const std::array<float, 4> x{1, 2, 3, 6};
    float y = 0;
    kernel.run({.x = x.data(), .y = &y});
    std::cerr << kernel.backend() << " gives " << y << " after " << convjit::statistics()->fallbacks << '\n';
  } catch (const convjit::Error& failure) {
    std::cerr << failure.what() << '\n';
    _exit(failure.status());
  }
  _exit(0);
}

TEST(FallbackDeathTest, ReachesTheInterpreterWhereCodeMayNotRun) {
  EXPECT_EXIT(compile_denied(EACCES, ""), ExitedWithCode(0),
              "x86 gives way to llvm .*executable.*llvm gives way to interpreter .*interpreter gives 3 after 2");
}

TEST(FallbackDeathTest, CanBeForbidden) {
  for (const char* options : {"fallback=0", "backend=x86"})
    EXPECT_EXIT(compile_denied(EACCES, options), ExitedWithCode(CJ_UNSUPPORTED),
                "^cannot make generated code executable");
}

TEST(FallbackDeathTest, NeverMasksALackOfMemory) {
  EXPECT_EXIT(compile_denied(ENOMEM, ""), ExitedWithCode(CJ_OUT_OF_MEMORY), "^cannot make generated code executable");
}

}  // namespace
}  // namespace cj::test
