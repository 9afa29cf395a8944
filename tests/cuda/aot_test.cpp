#include "tests/runtime/generated_library.h"
#include "tests/simulator/client.h"

namespace cj::test {
namespace {

TEST(GeneratedForGpus, RunsOnTheSimulatedDriver) {
  if (std::getenv("CONVJIT_TEST_GPU")) GTEST_SKIP() << "it passes the host's memory";
  GeneratedLibrary library(
      {"conv input=1x32x9x9 filters=64 kernel=3 pad=1 bias=1 act=relu w.constant=1 layout=nhwc type=f16",
       "conv input=2x8x9x9 filters=8 groups=8 kernel=3 stride=2 pass=backward_data layout=nhwc",
       "conv input=2x4x9x9 filters=4 kernel=3 bias=1 pass=backward_filter",
       "maxpool input=2x8x9x9 kernel=3 indices=flat layout=nhwc", "avgpool input=0x8x9x9 kernel=3",
       "lppool input=2x8x9x9 kernel=3 pass=backward type=f64"},
      {"sm_80", "sm_90"}, "", "backend=interpreter isa=sm_90");
  library.link("cc", fmt::format("-DON_GPU '{}' -Wl,-rpath,'{}' -nodefaultlibs -lc", simulator::library_path(),
                                 simulator::beside_program("")));
  EXPECT_THAT(library.in_folder("strings libnet.a | grep -oe '-arch sm_..' | sort -u").output,
              "-arch sm_80\n-arch sm_90\n");
  for (const char* generation : {"80", "89", "90", "120"}) {
    const Outcome outcome = library.run(fmt::format("CONVJIT_NVRTC=/absent.so CONVJIT_SIMULATOR_SM={}", generation));
    ASSERT_EQ(outcome.status, 0) << generation << outcome.output;
    library.expect_right(false);
  }
  EXPECT_EQ(library.run("CONVJIT_SIMULATOR_SM=75").status, CJ_UNSUPPORTED);
}

}  // namespace
}  // namespace cj::test
