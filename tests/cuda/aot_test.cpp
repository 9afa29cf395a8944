#include "compiler/support/library.h"
#include "tests/runtime/generated_library.h"

namespace cj::test {
namespace {

std::unique_ptr<GeneratedLibrary> linked_library(const std::vector<std::string>& targets) {
  auto library = std::make_unique<GeneratedLibrary>(
      std::vector<std::string>{
          "conv input=1x32x9x9 filters=64 kernel=3 pad=1 bias=1 act=relu w.constant=1 layout=nhwc type=f16",
          "conv input=2x256x12x12 filters=128 kernel=3 pad=1 layout=nhwc w.layout=ohwi type=f16",
          "conv input=2x8x9x9 filters=8 groups=8 kernel=3 stride=2 pass=backward_data layout=nhwc",
          "conv input=2x4x9x9 filters=4 kernel=3 bias=1 pass=backward_filter",
          "maxpool input=2x8x9x9 kernel=3 indices=flat layout=nhwc", "avgpool input=0x8x9x9 kernel=3",
          "lppool input=2x8x9x9 kernel=3 pass=backward type=f64"},
      targets, "", "backend=interpreter isa=sm_90");
  const std::filesystem::path driver = Library("the CUDA driver", "CONVJIT_CUDA_DRIVER", {"libcuda.so.1"}, "").path();
  library->link("cc", fmt::format("-DON_GPU '{}' -Wl,-rpath,'{}' -nodefaultlibs -lc", driver.string(),
                                  driver.parent_path().string()));
  return library;
}

// A later GPU has to load the PTX of the first, and one of its own generation takes the CUBIN.
TEST(GeneratedForGpus, RunsWithoutNvrtc) {
  for (const std::string& target : {std::string("sm_75"), parse_options("backend=cuda").isa}) {
    const std::unique_ptr<GeneratedLibrary> library = linked_library({target});
    const Outcome outcome = library->run("CONVJIT_NVRTC=/absent.so");
    ASSERT_EQ(outcome.status, 0) << target << outcome.output;
    library->expect_right(false);
  }
}

TEST(GeneratedForGpus, EachGenerationFindsItsCode) {
  if (std::getenv("CONVJIT_TEST_GPU")) GTEST_SKIP() << "it needs the simulator's settings";
  const std::unique_ptr<GeneratedLibrary> library = linked_library({"sm_80", "sm_90", "sm_90a"});
  EXPECT_THAT(
      library->in_folder("strings libnet.a | grep -oEe '-arch sm_..a?|cuTensorMapEncodeIm2col' | LC_ALL=C sort -u")
          .output,
      "-arch sm_80\n-arch sm_90\n-arch sm_90a\ncuTensorMapEncodeIm2col\n");
  for (const char* generation : {"80", "89", "90", "120"}) {
    const Outcome outcome = library->run(fmt::format("CONVJIT_SIMULATOR_SM={}", generation));
    ASSERT_EQ(outcome.status, 0) << generation << outcome.output;
    library->expect_right(false);
  }
  EXPECT_EQ(library->run("CONVJIT_SIMULATOR_SM=75").status, CJ_UNSUPPORTED);
}

}  // namespace
}  // namespace cj::test
