// LLVM as an optional library. Its code is checked with the other back ends'.
#include "compiler/llvm/llvm.h"

#include "compiler/llvm/link.h"
#include "compiler/llvm/source.h"
#include "runtime/host/files.h"
#include "tests/compiler/small_program.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using ::testing::AllOf;
using ::testing::Not;

Outcome convjit(const std::string& prefix, const std::string& words) {
  return shell(fmt::format("{} '{}' {} 2>&1", prefix, COMMAND_PATH, words));
}

const std::string layer = " conv input=1x8x9x9 filters=8 kernel=3 act=tanh ", checked_run = "run" + layer + "--check ";

TEST(Llvm, OnlyAMissOfTheDiskCacheLoadsIt) {
  const ScratchFolder cache;
  const std::string traced = fmt::format("LD_DEBUG=files CONVJIT_CACHE_DIR='{}'", cache.path.string());
  EXPECT_THAT(convjit(traced, checked_run).output,
              AllOf(HasSubstr("passed"), Not(::testing::ContainsRegex("LLVM|cuda|nvrtc"))));
  EXPECT_THAT(convjit(traced, checked_run + "--backend llvm").output, AllOf(HasSubstr("passed"), HasSubstr("libLLVM")));
  EXPECT_THAT(convjit(traced, checked_run + "--backend llvm").output,
              AllOf(HasSubstr("passed"), Not(HasSubstr("libLLVM"))));
  EXPECT_THAT(convjit(traced, "cache list").output, HasSubstr("conv input=1x8x9x9"));
  std::filesystem::permissions(cache.path, std::filesystem::perms::all);
  EXPECT_THAT(convjit(traced + " CONVJIT_VERBOSE=1", checked_run + "--backend llvm").output,
              AllOf(HasSubstr("passed"), HasSubstr("libLLVM"), HasSubstr("is not used, since others can write to it")));
}

TEST(Llvm, ItsAbsenceSaysWhatToInstall) {
  for (const char* library : {"/absent.so", "libm.so.6", "libLLVM-14.so.1"}) {
    const Outcome outcome = convjit(fmt::format("CONVJIT_LLVM={}", library), checked_run + "--backend llvm");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr("install LLVM 15 or later"));
  }
}

TEST(Llvm, WorksBesideAnother) {
  for (const char* others : {"LD_PRELOAD=libLLVM-14.so.1", "LD_PRELOAD=libLLVM.so.19.1 CONVJIT_LLVM=libLLVM-15.so.1",
                             "CONVJIT_LLVM=libLLVM.so.22.1"})
    EXPECT_THAT(convjit(fmt::format("CONVJIT_CACHE_BYTES=0 {}", others), checked_run + "--backend llvm").output,
                AllOf(HasSubstr("passed"), Not(HasSubstr("ld.so"))));
}

// A static LLVM has these tables with no version. Ours would crash on empty ones.
TEST(Llvm, WorksBesideOneThatTheProgramExports) {
  const ScratchFolder folder;
  const auto beside = [&](const char* more) {
    const std::string other = fmt::format(
        R"(cd '{}' && (nm -D '{}' | sed -n 's/.* \(_ZTVN4llvm[^@]*\).*/void* \1[64];/p'; echo '{}') |
           cc -w -shared -fPIC -xc - -o other.so && CONVJIT_CACHE_BYTES=0 LD_PRELOAD=./other.so)",
        folder.path.string(), llvm::library_path(), more);
    return convjit(other, checked_run + "--backend llvm").output;
  };
  EXPECT_THAT(beside(""), HasSubstr("passed"));
  EXPECT_THAT(beside("void* __libc_malloc(long); void* malloc(long n) { return __libc_malloc(n); }"),
              HasSubstr("replaces malloc"));
}

TEST(Llvm, ServesAProcessorWithoutAvx2) {
  const std::string old = "CONVJIT_CACHE_BYTES=0 qemu-x86_64 -cpu Nehalem";
  EXPECT_THAT(convjit(old, "info").output, HasSubstr("backend=llvm isa=x86-64"));
  EXPECT_THAT(convjit(old, checked_run).output, HasSubstr("passed"));
}

TEST(Llvm, LinksConstantsForAArch64) {
  // More than a page of code, and then a constant that must come from memory.
  const ir::Program program = small_program([](ir::Builder& builder, const ir::Address& data) {
    for (int i = 1; i < 1000; ++i) builder.store(builder.load(four_floats, data + 4 * i) + i, data + 4 * i);
    builder.store(builder.load(four_floats, data) + builder.shuffle(builder.constant(four_floats, 1.5),
                                                                    builder.constant(four_floats, 7.25), {0, 4, 4, 4}),
                  data);
  });
  const std::string source = llvm::write_source(program, Isa::aarch64);
  ASSERT_THAT(llvm::compile(source, Isa::aarch64, llvm::Form::assembly), HasSubstr("adrp"));
  const MachineCode code = llvm::link(llvm::compile(source, Isa::aarch64, llvm::Form::object), program);
  const ScratchFolder folder;
  write_file(folder.path / "code", code.bytes);
  write_file(folder.path / "main.c", R"(#include <stdio.h>
#include <sys/mman.h>
float data[4096] = {10, 20, 30, 40};
int main(void) {
  void* arguments[] = {data};
  ((void (*)(void**, long))((char*)mmap(0, 1 << 20, PROT_READ | PROT_EXEC, MAP_PRIVATE, 0, 0) + ENTRY))(arguments, 0);
  printf("%g %g %g %g %g", data[0], data[1], data[2], data[3], data[3999]);
})");
  EXPECT_EQ(shell(fmt::format("cd '{}' && aarch64-linux-gnu-gcc -static -DENTRY={} main.c && qemu-aarch64 a.out < code",
                              folder.path.string(), code.entries[0]))
                .output,
            "11.5 27.25 37.25 47.25 999");
}

TEST(Llvm, AMalformedModuleIsAnError) {
  for (const char* source : {"define", "define i32 @f() {\n %a = add i32 %a, 1\n ret i32 %a\n}",
                             "define void @f() {\n call void asm \"nonsense\", \"\"()\n ret void\n}"}) {
    EXPECT_THAT(error_of([&] { llvm::compile(source, Isa::x86_64, llvm::Form::object); }, Fault::internal),
                HasSubstr("LLVM cannot"));
  }
}

TEST(Llvm, ShowsCodeForAnyProcessor) {
  const auto shown = [](const char* flags) { return convjit("", "show" + layer + flags).output; };
  EXPECT_THAT(shown("--as llvm --isa avx2"), HasSubstr("@llvm.fma.v8f32"));
  EXPECT_THAT(shown("--as asm --isa aarch64"), HasSubstr("fmla"));
  EXPECT_THAT(shown("--as asm --isa x86-64"),
              AllOf(HasSubstr("mulps"), Not(HasSubstr("call")), Not(HasSubstr("round"))));
  EXPECT_THAT(shown("--as asm --isa avx512"),
              AllOf(HasSubstr("vfmadd231ps"), ::testing::ContainsRegex("jl\t0x"), ::testing::EndsWith("retq\n")));
}

}  // namespace
}  // namespace cj::test
