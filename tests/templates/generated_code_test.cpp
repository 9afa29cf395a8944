#include <algorithm>
#include <filesystem>

#include "compiler/ir/builder.h"
#include "compiler/ir/print.h"
#include "compiler/target/cpu.h"
#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "runtime/options/families.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/operators.h"
#include "tests/compiler/spills.h"
#include "tests/support.h"
#include "tests/templates/counts.h"

namespace cj::test {
namespace {

// A golden file has a problem, a schedule, and the IR that they lower to for AVX2.
// CONVJIT_TEST_REWRITE=1 brings the IR up to date.
TEST(GeneratedCode, MatchesTheGoldenFiles) {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SOURCE_DIR "/tests/templates/golden")) {
    const std::string golden = read_file(entry.path());
    const std::vector<std::string_view> lines = split(golden, '\n');
    const ir::Program program = lowered_program(*parse_problem(lines.at(0)), lines.at(1), avx2_target());
    const std::string text = fmt::format("{}\n{}\n\n{}", lines[0], lines[1], ir::to_string(program));
    if (std::getenv("CONVJIT_TEST_REWRITE")) write_file(entry.path(), text);
    EXPECT_EQ(text, golden) << entry.path();
    ++files;
  }
  EXPECT_GE(files, 3);
}

TEST(GeneratedCode, DepthwiseFilterGradientsPrefetchOnlyWhenFar) {
  const Target target = avx512_target();
  for (const char* window : {"kernel=3 pad=1", "kernel=3 stride=2", "kernel=5 pad=2", "kernel=7 stride=2 pad=3"}) {
    for (const int batch : {1, 24}) {
      const auto problem = parse_problem(fmt::format(
          "conv input={}x80x50x50 filters=80 groups=80 layout=nhwc pass=backward_filter {}", batch, window));
      const ir::Program program = lowered_program(*problem, problem->candidates(target, 1).front().schedule, target);
      EXPECT_EQ(ir::to_string(program).find("prefetch") != std::string::npos, batch > 1) << problem->canonical();
    }
  }
}

std::string default_ir(const std::string& text, const Target& target) {
  const auto problem = parse_problem(text);
  return ir::to_string(lowered_program(*problem, problem->candidates(target, 1).front().schedule, target));
}

TEST(GeneratedCode, FarDepthwiseLayersKeepTheirChannelsTogetherToPrefetch) {
  for (const Cpu& cpu : known_cpus()) {
    const auto fetches = [&](int batch) {
      const std::string text = "conv filters=640 groups=640 kernel=3 pad=1 layout=nhwc input={}x640x13x13";
      return default_ir(fmt::format(fmt::runtime(text), batch), target_for(Isa::avx512, cpu)).find("prefetch") !=
             std::string::npos;
    };
    EXPECT_FALSE(fetches(1)) << cpu.name;
    EXPECT_EQ(fetches(8), cpu.has_distant_l3) << cpu.name;
    EXPECT_TRUE(fetches(32)) << cpu.name;
  }
}

// Intel's servers keep up with memory only in the few streams that their prefetcher follows.
TEST(GeneratedCode, BeyondADistantCacheTheDefaultReadsOnlyWhatThePrefetcherForesees) {
  const auto outruns = [](const Outline& plan) {
    return amount_of(Price::unforeseen_read, plan) + amount_of(Price::gradient_unforeseen_read, plan) > 0;
  };
  for (const char* keys :
       {"input=6x512x48x48 filters=64 layout=nhwc pass=backward_filter", "input=6x256x60x60 filters=480 stride=2",
        "input=3x120x48x48 filters=20", "input=16x120x48x48 filters=20"}) {
    const auto problem = parse_problem(fmt::format("conv kernel=1 {}", keys));
    for (const Cpu& cpu : known_cpus()) {
      const Plans<Operands> plans = problem->plans(priced_target(Isa::avx512, cpu), {1000});
      EXPECT_EQ(std::ranges::any_of(plans, outruns), cpu.has_distant_l3) << keys << " on " << cpu.name;
      EXPECT_FALSE(outruns(plans.front())) << keys << " on " << cpu.name;
    }
  }
}

TEST(GeneratedCode, OnlyLargeOutputsThatAreNotReadPassTheCachesBy) {
  const auto streams = [](const std::string& text) {
    return default_ir(text, avx512_target()).find("streamed") != std::string::npos;
  };
  EXPECT_TRUE(streams("prelu input=64x64x64x64"));
  EXPECT_FALSE(streams("prelu input=64x64x64x64 accumulate=1"));
  EXPECT_FALSE(streams("prelu input=4x64x64x64"));
}

void for_each_layer(const std::function<void(const Problem&, const ir::Program&, const Target&)>& check,
                    const std::string& keys) {
  for (const auto& entry : std::filesystem::directory_iterator(SOURCE_DIR "/bench/workloads")) {
    if (entry.path().stem() == "pooling" || entry.path().stem() == "companions") continue;
    for (const std::string layout : {" layout=nhwc", " layout=nchw"}) {
      for (const ListedProblem& listed : parse_problem_list(read_file(entry.path()), "list", keys + layout)) {
        for (const Target& target : {priced_target(Isa::avx2, cpu_named("zen3")), avx512_target()}) {
          const Outline plan = listed.problem->plans(target, {}).front();
          const std::string& schedule = plan.schedule;
          SCOPED_TRACE(
              fmt::format("{}  {}  {} registers", listed.problem->canonical(), schedule, target.vector_registers));
          EXPECT_EQ(amount_of(Price::scalar_product, plan), 0);
          check(*listed.problem, lowered_program(*listed.problem, schedule, target), target);
        }
      }
    }
  }
}

TEST(GeneratedCode, NoTunedHotLoopSpills) {
  const auto check = [](const Problem&, const ir::Program& program, const Target& target) {
    for (const ir::Stage& stage : program.stages) {
      x86::Function function = x86::select(program, stage, target);
      x86::allocate(function, x86::general_register_count, target.vector_registers);
      EXPECT_EQ(hot_spills(function), 0) << stage.name;
    }
  };
  for_each_layer(check, "w.constant=1");
  for_each_layer(check, "pass=backward_data");
  for_each_layer(check, "pass=backward_filter");
  for_each_layer(check, "w.constant=1 bias=1 act=relu type=f64");
}

TEST(GeneratedCode, ScratchDoesNotGrowWithTheImage) {
  for (const std::string keys : {"layout=nchw", "layout=nhwc", "layout=nchw math=strict", "groups=64"}) {
    const auto problem = parse_problem("conv input=4x64x1024x1024 filters=64 kernel=3 pad=1 w.constant=1 " + keys);
    EXPECT_LT(specialize(*problem, parse_options("threads=1"))->arguments.back().bytes(), 4U << 20) << keys;
  }
}

TEST(GeneratedCode, StrictMathExcludesWinograd) {
  const auto winograd_count = [](const std::string& math) {
    const auto problem = parse_problem("conv input=1x64x56x56 filters=64 kernel=3 w.constant=1 math=" + math);
    return std::ranges::count_if(problem->candidates(avx2_target(), 10000),
                                 [](const Candidate& c) { return c.schedule.starts_with("winograd"); });
  };
  EXPECT_GT(winograd_count("fast"), 0);
  EXPECT_EQ(winograd_count("strict"), 0);
}

TEST(GeneratedCode, ExtremeShapesCompileToLittleCode) {
  for (const std::string keys :
       {"input=1x1x1000000000000 filters=1 kernel=3", "input=1x3x100000x100000 filters=64 kernel=7 pad=3",
        "input=1x8x8x8 filters=8 kernel=3 pad=100000", "input=1x8x8 filters=8 kernel=2 dilation=1000000000 pad=causal",
        "input=1x4x2000x2000 filters=4 kernel=1999 pad=same groups=4", "input=100000x100000x1 filters=100000 kernel=1",
        "input=1x16x9x9x9 filters=16 kernel=31 pad=same layout=nchw8c",
        "input=1x2x9 filters=2 kernel=1 stride=9000000000000000000"}) {
    for (const std::string pass : {" pass=forward", " pass=backward_data", " pass=backward_filter"}) {
      EXPECT_LT(specialize(*parse_problem(fmt::format("conv {}{}", keys, pass)), parse_options("threads=4"))->bytes(),
                1U << 20)
          << keys << pass;
    }
  }
  for (const std::string keys :
       {"input=1x1x1000000000000 kernel=3", "input=1x64x100000x100000 output=99999",
        "input=9x99x99x99x99 kernel=7 stride=4 pad=6", "input=1x8x8 kernel=2 dilation=1000000000 pad=causal",
        "input=1x2x9 kernel=1 stride=9000000000000000000"}) {
    for (const std::string kind : {"maxpool ", "maxpool pass=backward ", "avgpool pass=backward ", "lppool p=2.5 "}) {
      EXPECT_LT(specialize(*parse_problem(kind + keys), parse_options("threads=4"))->bytes(), 1U << 20) << kind << keys;
    }
  }
}

}  // namespace
}  // namespace cj::test
