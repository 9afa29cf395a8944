#include "tests/runtime/generated_library.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

using ::testing::Not;

/// Every operator and pass, and some random problems.
std::vector<std::string> sample(int random_ones) {
  std::vector<std::string> problems{
      "conv input=1x16x20x20 filters=24 kernel=3 pad=1 bias=1 residual=1 act=gelu w.constant=1 layout=nhwc",
      "conv input=1x17x9x9 filters=19 kernel=3 type=f16",
      "conv input=1x17x9x9 filters=19 kernel=3 type=bf16",
      "conv input=0x3x5 filters=2 kernel=3",
      "reorder input=2x19x7x9 y.layout=nchw8c",
      "reorder input=2x19x7x9 layout=nhwc dx.layout=chwn pass=backward type=f64"};
  for (const char* pass : {"forward", "backward_data", "backward_filter"}) {
    for (const char* layer : {"conv input=2x12x15x15 filters=20 kernel=3 stride=2",
                              "conv_transpose input=2x8x6x6 filters=8 kernel=3 groups=8 layout=nhwc"})
      problems.push_back(fmt::format("{} bias=1 pass={}", layer, pass));
  }
  for (const char* pass : {"forward", "backward"}) {
    for (const char* layer : {"maxpool indices=flat", "maxpool indices=compact layout=nhwc", "avgpool type=f64",
                              "avgpool type=f16", "maxpool type=bf16", "lppool p=2.5"})
      problems.push_back(fmt::format("{} input=2x10x13x13 kernel=3 stride=2 pad=1 pass={}", layer, pass));
  }
  for (int seed = 0; seed < random_ones; ++seed)
    problems.push_back(random_problem(families[seed % families.size()], seed, 3e5));
  return problems;
}

TEST(Generated, EachProcessorGetsItsTargetAndTheJitsBits) {
  GeneratedLibrary library(sample(cases(6, 120)), {"x86-64", "avx512", "avx2"}, "threads=3 cpu=zen4",
                           "threads=3 cpu=zen4");
  library.link("cc", "-nodefaultlibs -lc");
  EXPECT_THAT(library.run(emulator().empty() ? "" : "UNFENCED=1 " + emulator()).output,
              ::testing::EndsWith(fmt::format("{}\nparallel\n", name_of(host().best))));
  library.expect_right(true);
  for (const auto& [cpu, target] :
       {std::pair{"Nehalem", "x86-64"}, {"Haswell", "avx2"}, {"Haswell,-xsave", "x86-64"}}) {
    // Unlike a processor, QEMU 7 reads the lanes that a masked load leaves out.
    EXPECT_THAT(
        library.run(fmt::format("{} qemu-x86_64 -cpu {}", target == name_of(Isa::avx2) ? "UNFENCED=1" : "", cpu))
            .output,
        ::testing::EndsWith(fmt::format("{}\nparallel\n", target)));
    library.expect_right(false);
  }
}

TEST(Generated, AnUnsupportedProcessorIsAnErrorCode) {
  const GeneratedLibrary library({"avgpool input=1x2x4 kernel=2"}, {"avx2", "avx512"}, "", "");
  library.link("cc");
  const Outcome outcome = library.run("qemu-x86_64 -cpu Nehalem");
  EXPECT_EQ(outcome.status, CJ_UNSUPPORTED);
  EXPECT_THAT(outcome.output, ::testing::EndsWith("none\n"));
}

TEST(Generated, AArch64MatchesTheReference) {
  GeneratedLibrary library(sample(cases(18, 300)), {"aarch64"}, "threads=2", "");
  library.link("aarch64-linux-gnu-gcc", "-static");
  EXPECT_EQ(library.run("qemu-aarch64 -cpu cortex-a53").output, "aarch64\nparallel\n");
  library.expect_right(false);
}

TEST(Generated, EachProcessorGetsItsDotProducts) {
  std::vector<std::string> problems{
      "conv input=1x64x28x28 filters=72 kernel=3 pad=1 type=u8 x.zero=9 layout=nhwc w.constant=1"};
  for (int seed = 0; seed < cases(12, 200); ++seed) problems.push_back(random_integer_problem(seed, 3e5));
  GeneratedLibrary arm(problems, {"aarch64", "aarch64+dotprod"}, "threads=2", "");
  arm.link("aarch64-linux-gnu-gcc", "-static");
  for (const auto& [cpu, target] : {std::pair{"cortex-a53", "aarch64"}, {"cortex-a76", "aarch64+dotprod"}}) {
    EXPECT_EQ(arm.run(fmt::format("qemu-aarch64 -cpu {}", cpu)).output, fmt::format("{}\nparallel\n", target));
    arm.expect_right(false);
  }
  GeneratedLibrary x86(problems, {"avx2", "avx512+vnni", "avx2+vnni", "avx512"}, "threads=2", "");
  x86.link("cc");
  EXPECT_THAT(x86.run(emulator().empty() ? "" : "UNFENCED=1 " + emulator()).output,
              ::testing::EndsWith(parse_options("").narrowed_to(ir::Scalar::u8).isa + "\nparallel\n"));
  x86.expect_right(false);
  EXPECT_THAT(x86.run("UNFENCED=1 qemu-x86_64 -cpu Haswell").output, ::testing::EndsWith("avx2\nparallel\n"));
}

TEST(Generated, TilesAreUsedOnlyWhereTheyRun) {
  GeneratedLibrary library({"conv input=1x64x16x16 filters=64 kernel=3 type=u8 layout=nhwc w.constant=1"},
                           {"x86-64", "avx512+amx"}, "", "");
  library.link("cc");
  const bool has_tiles = includes(host().extensions[static_cast<size_t>(Isa::avx512)], Extensions::tiles);
  EXPECT_THAT(library.run(emulator().empty() ? "" : "UNFENCED=1 " + emulator()).output,
              ::testing::StartsWith(has_tiles ? "avx512+amx\n" : "x86-64\n"));
  library.expect_right(false);
}

class AotCommand : public ::testing::Test {
 protected:
  Outcome in_folder(const std::string& command) const {
    return shell(fmt::format("cd '{}' && convjit='{}' && ({}) 2>&1", folder_.path.string(), COMMAND_PATH, command));
  }
  Outcome generate(const std::string& list, const std::string& flags = "--name net --target avx2") const {
    save("list.txt", list);
    return in_folder("\"$convjit\" aot list.txt -o out " + flags);
  }
  void save(const char* name, const std::string& text) const { write_file(folder_.path / name, text); }

 private:
  ScratchFolder folder_;
};

TEST_F(AotCommand, TwoLibrariesLinkIntoOneProgramOrSharedLibrary) {
  const char* list =
      "a: avgpool input=1x1x4 kernel=2\nsame: avgpool input=1x1x4 kernel=2\n\nmaxpool input=1x1x4 kernel=2\n";
  ASSERT_EQ(generate(list, "--name one --target avx2,x86-64").status, 0);
  ASSERT_EQ(generate(list, "--name two --target x86-64 --set type=f64").status, 0);
  save("main.cpp", R"(#include <cstdio>
#include "out/one.h"
#include "out/two.h"
int main() {
  alignas(64) char scratch[1 << 16];
  const float x[] = {1, 2, 3, 5};
  const double wide[] = {1, 2, 3, 5};
  float y[2];
  double z[2];
  if (one_same(x, y, scratch, nullptr, nullptr) != ONE_SUCCESS || two_maxpool_4(wide, z, scratch, nullptr, nullptr)) return 1;
  const auto* odd = reinterpret_cast<const float*>(scratch + 1);
  std::printf("%g %g %d %d", y[1], z[1], one_a(nullptr, y, scratch, nullptr, nullptr), one_a(odd, y, scratch, nullptr, nullptr));
})");
  EXPECT_EQ(
      in_folder("c++ main.cpp -Lout -lone -ltwo && ./a.out && c++ -shared -fPIC -Wl,-z,text main.cpp -Lout -lone -ltwo")
          .output,
      "4 5 1 1");
  EXPECT_THAT(in_folder("nm --extern-only --format=just-symbols out/libone.a | xargs").output,
              "one_a one_same one_maxpool_4 one_target\n");
  EXPECT_THAT(in_folder("cat out/one.h").output,
              ::testing::AllOf(HasSubstr("read; f32 1x1x4 layout=nchw"),
                               HasSubstr("int one_a(const float* x, float* y, void* scratch, one_parallel_for")));
}

TEST_F(AotCommand, AnExceptionFromTheParallelForReachesTheCaller) {
  ASSERT_EQ(generate("a: reorder input=64x64x64", "--name net --target x86-64 --threads 2").status, 0);
  save("main.cpp", R"(#include "out/net.h"
alignas(64) float x[1 << 18], y[1 << 18], scratch[1 << 18];
int main() try {
  net_a(x, y, scratch, [](void*, int64_t, void (*)(void*, int64_t), void*) { throw 7; }, nullptr);
} catch (int number) { return number; })");
  EXPECT_EQ(in_folder("c++ main.cpp out/libnet.a && ./a.out").status, 7);
}

TEST_F(AotCommand, AnotherHostGivesTheSameBytes) {
  ASSERT_EQ(
      generate("a: conv input=1x64x28x28 filters=64 kernel=3 pad=1", "--name net --target avx512,avx2,x86-64").status,
      0);
  const Outcome outcome = in_folder(
      "taskset -c $(taskset -cp $$ | grep -o '[0-9]*$') qemu-x86_64 -cpu Nehalem \"$convjit\" aot list.txt -o other "
      "--name net --target x86-64,avx2,avx512 && "
      "diff -r out other");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(AotCommand, ABadLineIsNamedAndChangesNothing) {
  const std::string good = "a: conv input=1x1x4 filters=1 kernel=2 w.constant=1\n",
                    pool = ": maxpool input=1x1x4 kernel=2";
  ASSERT_EQ(generate(good).status, 0);
  const std::string before = in_folder("cksum out/*").output;
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"b: conv input=1x1x4", "conv: "},
           {"layer1.0" + pool, "the name 'layer1.0' is not a C identifier"},
           {"x */ int y" + pool, "the name 'x */ int y' is not a C identifier"},
           {"a" + pool, "net_a is already taken by line 1"},
           {"a_prepare" + pool, "net_a_prepare is already taken by line 1"},
           {"A" + pool, "NET_A_X_BYTES is already taken by line 1"},
           {"target" + pool, "net_target is already taken by the header"},
           {"b" + pool + " x.format=csr", "format=csr is not supported"}}) {
    const Outcome outcome = generate(fmt::format("{}# a comment\n{}", good, line));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr("list.txt:3: " + message));
  }
  EXPECT_EQ(in_folder("cksum out/*").output, before);

  in_folder("rm out/* && mkdir out/net.h");
  EXPECT_THAT(generate(good).output, HasSubstr("cannot write 'out/net.h'"));
  EXPECT_EQ(in_folder("ls out").output, "net.h\n");
}

TEST_F(AotCommand, EveryObjectKeepsTheProgramsControlFlowProtection) {
  for (const auto& [targets, features] :
       {std::pair{"x86-64,avx2", "IBT, SHSTK"}, {"sm_80", "IBT, SHSTK"}, {"aarch64", "BTI, PAC"}}) {
    const std::string flags = fmt::format("--name net --threads 2 --target {}", targets);
    ASSERT_EQ(generate("a: avgpool input=8x64x64x64 kernel=2", flags).status, 0);
    EXPECT_EQ(in_folder(fmt::format("readelf --notes out/libnet.a | grep -c 'feature: {}'", features)).output,
              in_folder("ar t out/libnet.a | wc -l").output)
        << targets;
    if (!std::string_view(targets).starts_with("x86")) continue;
    // Each stage may be called through a pointer.
    EXPECT_EQ(in_folder("objdump -d out/libnet.a | grep -A1 '<net_a[.].*>:$' | grep -c endbr64").output, "2\n");
  }
}

TEST_F(AotCommand, WrongFlagsAreNamed) {
  for (const auto& [flags, message] : {std::pair{"--name 3d --target avx2", "'3d' is not a C identifier"},
                                       {"--name stdint --target avx2", "would hide the system's <stdint.h>"},
                                       {"--name features --target avx2", "would hide the system's <features.h>"},
                                       {"--name net --target avx", "avx2"},
                                       {"--name net --target avx2 --isa avx2", "--isa"},
                                       {"--name net --target avx2 --cpu 'zen4 schedule=x'", "schedule"},
                                       {"--name net --target avx2,aarch64", "cannot share a library"},
                                       {"--name net --target avx2 --cpu zen9", "zen"},
                                       {"--name net --target aarch64 --cpu zen3", "another architecture"}}) {
    const Outcome outcome = generate("a: reorder input=1x1x1", flags);
    EXPECT_EQ(outcome.status, 2) << flags;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
  EXPECT_THAT(in_folder("ls").output, Not(HasSubstr("out")));
}

}  // namespace
}  // namespace cj::test
