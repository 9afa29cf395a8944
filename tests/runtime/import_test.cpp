#include "runtime/tools/import/import.h"

#include "templates/operators.h"
#include "tests/command.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;

/// The problems, and then what was skipped.
std::vector<std::string> imported(std::string_view text, std::string_view driver = "") {
  const auto [problems, skipped] = importing::convert(text, "file", driver, "");
  std::vector<std::string> lines;
  lines.reserve(problems.size() + skipped.size());
  for (const ListedProblem& listed : problems)
    lines.push_back((listed.name.empty() ? "" : listed.name + ": ") + listed.problem->canonical());
  for (const auto& [what, line, count] : skipped) lines.push_back(fmt::format("{} {}x {}", line, count, what));
  return lines;
}

TEST(Import, ShapesFollowBenchdnnsConventions) {
  for (const auto& [shape, problem] : std::map<std::string, std::string>{
           {"ic3ih8oc4kh3", "conv input=2x3x8x8 filters=4 kernel=3"},
           {"g2mb5_ic4iw9_oc6kw3dw1pw2", "conv input=5x4x9 filters=6 kernel=3 dilation=2 pad=2 groups=2"},
           {"ic1id6oc1kd2sd2", "conv input=2x1x6x6x6 filters=1 kernel=2 stride=2"},
           {"ic3ih8iw9oc4kh3kw1ph1", "conv input=2x3x8x9 filters=4 kernel=3x1 pad=1x0"},
           {"ic3ih224oc8oh112kh3sh2ph0", "conv input=2x3x224x224 filters=8 kernel=3 stride=2 pad=0:1"},
           {"ic3ih224oc8oh112kh7sh2", "conv input=2x3x224x224 filters=8 kernel=7 stride=2 pad=2:3"},
           {"ic3ih56oc8oh28kh1sh2ph0", "conv input=2x3x56x56 filters=8 kernel=1 stride=2"},
           {"mb1ic64_ih112oh56kh3sh2ph0", "maxpool input=1x64x112x112 kernel=3 stride=2 pad=0:1"},
           {"ic3ih9oc4kh3dh1dw1", "conv input=2x3x9x9 filters=4 kernel=3 dilation=2"},
           {"mb1ic1iw5000000002oc1ow5000000000kw3", "conv input=1x1x5000000002 filters=1 kernel=3"},
           {"ic1iw9oc1ow1099511627776kw1sw1099511627776", "1 1x sizes overflow 64 bits"},
           {"ic8ih5kh2", "maxpool input=2x8x5x5 kernel=2 stride=1"}})
    EXPECT_THAT(imported(shape), ElementsAre(problem)) << shape;
  EXPECT_THAT(imported("ic4ih5oc2oh10kh3sh2ph1", "deconv"),
              ElementsAre("conv_transpose input=2x4x5x5 filters=2 kernel=3 stride=2 pad=1 output_pad=1"));
  EXPECT_THAT(imported("ic4iw5oc2ow12kw3sw2pw0", "deconv"),
              ElementsAre("conv_transpose input=2x4x5 filters=2 kernel=3 stride=2 output_pad=1"));
}

TEST(Import, BatchFilesHaveOptionsNamesAndRepeats) {
  EXPECT_THAT(
      imported("# a comment\r\n"
               "ic1iw4oc1kw1n\"net:conv 1\r\n"
               "ic1iw4oc2kw1_n\"3rd/layer*2\"\n"
               "--mb=7 --dir=FWD_B,\\\n  BWD_D --stag=axb mb1ic2iw4oc1kw1\n"
               "--reset --dt=u8:u8:u8 ic1iw4oc1kw1 --batch=more\n"
               "--pool --alg=avg_p ic1iw4kw2 --matmul ic1oc1\n"
               "--conv ic1iw9oc1ow2kw1pw0 ic1iw4oc1 g3ic4iw4oc3kw1"),
      ElementsAre(
          "net_conv: conv input=2x1x4 filters=1 kernel=1", "_3rd_layer: conv input=2x1x4 filters=2 kernel=1",
          "_3rd_layer: conv input=2x1x4 filters=2 kernel=1", "conv input=7x2x4 filters=1 kernel=1 layout=nhwc bias=1",
          "conv input=7x2x4 filters=1 kernel=1 pass=backward_data layout=nhwc",
          "avgpool input=2x1x4 kernel=2 stride=1 divisor=kernel", "2 1x '1', which is not a shape",
          "6 1x a primitive of the types u8, u8, u8", "6 1x the option --batch=more", "7 1x a shape for --matmul",
          HasSubstr("has negative padding"), HasSubstr("lacks kw"), HasSubstr("groups=3 does not divide")));
}

TEST(Import, EightBitProblemsKeepTheirTypes) {
  EXPECT_THAT(imported("--dir=FWD_I --dt=u8:s8:f32 --attr-scales=wei:per_oc --attr-post-ops=sum:0.5+relu ic1iw4oc1kw1\n"
                       "--reset --pool --dir=FWD_I --dt=s8 ic1iw4kw2\n"
                       "--reset --conv --attr-scales=wei:per_oc ic1iw4oc1kw1"),
              ElementsAre("conv input=2x1x4 filters=1 kernel=1 type=u8 y.type=f32 residual=1 act=relu",
                          "maxpool input=2x1x4 kernel=2 stride=1 type=s8", HasSubstr("real numbers with attr-scales")));
}

std::string log_line(const std::string& post_ops) {
  return "onednn_verbose,v1,primitive,exec,cpu,convolution,brg_conv_fwd:avx2,forward_inference,src:f32::blocked:acdb::"
         "f0 "
         "wei:f32:a:blocked:Acdb8a::f0 bia:undef::undef::: dst:f32::blocked:acdb::f0,attr-scratchpad:user "
         "attr-post-ops:" +
         post_ops + ",alg:convolution_direct,mb1_ic4oc8_ih6oh6kh1sh1dh0ph0_iw7ow7kw1sw1dw0pw0,0.05\n";
}

TEST(Import, OneShapeMakesAtMostTenThousandProblems) {
  const std::string batches = "--mb=1,2,3,4,5,6,7,8,9,10", shape = " ic1iw4oc1kw1n*1000";
  const std::vector<std::string> most = imported(batches + shape);
  ASSERT_EQ(most.size(), 10000);
  EXPECT_EQ(most[999], "conv input=1x1x4 filters=1 kernel=1");
  EXPECT_EQ(most[1000], "conv input=2x1x4 filters=1 kernel=1");
  EXPECT_THAT(imported(batches + ",11" + shape),
              ElementsAre("1 1x a shape whose options and repeats make more than 10000 problems"));
}

TEST(Import, PostOpsKeepTheirOrderOrAreSkipped) {
  for (const auto& [post_ops, keys] :
       std::map<std::string, std::string>{{"eltwise_clip:0:6", "act=relu6"},
                                          {"eltwise_relu:0.1", "act=leaky_relu slope=0.1"},
                                          {"eltwise_hardswish:0.166667:0.5", "act=hardswish"},
                                          {"sum:1.0+eltwise_relu", "residual=1 act=relu"},
                                          {"binary_add:f32:15:acdb+eltwise_swish:1", "residual=1 act=silu"},
                                          {"binary_add:f32:14", "residual=1"},
                                          {"eltwise_tanh+sum:0.5", "act=tanh accumulate=0.5"}}) {
    EXPECT_THAT(
        imported(log_line(post_ops)),
        ElementsAre(
            parse_problem("conv input=1x4x6x7 filters=8 kernel=1 layout=nhwc w.constant=1 " + keys)->canonical()));
  }
  for (const std::string post_ops :
       {"eltwise_clip:0:5", "eltwise_gelu_tanh", "eltwise_relu+binary_add:f32:15", "binary_add:f32:7",
        "binary_add:f32:2", "sum:2+eltwise_relu", "eltwise_relu+eltwise_relu"})
    EXPECT_THAT(imported(log_line(post_ops)), ElementsAre("1 1x a primitive with the post-ops " + post_ops));
}

TEST(Import, AnAdditionThatBroadcastsOverABatchIsSkipped) {
  EXPECT_THAT(imported("--attr-post-ops=add:f32:14 mb2ic1ih4oc2kh1"),
              ElementsAre("1 1x a primitive with the post-ops add:f32:14"));
}

TEST(Import, AttributesAreReadInTheirEarlyFormAndScalesAreSkipped) {
  EXPECT_THAT(
      imported("dnnl_verbose,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:abc:f0,"
               "scratchpad_mode:user;post_ops:'sum;eltwise_relu;';,alg:convolution_direct,mb2_ic4oc8_iw9ow9kw1,0.3"),
      ElementsAre("conv input=2x4x9 filters=8 kernel=1 residual=1 act=relu"));
  EXPECT_THAT(imported("--attr-scales=src:common:2 ic1iw4oc1kw1"),
              ElementsAre("1 1x a primitive of real numbers with attr-scales"));
}

TEST(Import, LogsOfAnyAgeMayHoldOtherOutput) {
  EXPECT_THAT(
      imported(
          "loading the model, please wait\n"
          "onednn_verbose,v1,primitive,info,template:operation,engine,primitive,implementation\n"
          "dnnl_verbose,1700000000.5,exec,cpu,convolution,jit:avx2,backward_weights,src_f32::blocked:abc:f0 "
          "wei_f32::blocked:abc:f0 bia_f32::blocked:a:f0 dst_f32::blocked:aBc8b:f0,,alg:convolution_direct,"
          "mb2_ic4oc8_iw9ow7kw3sw1dw0pw0,0.3\n"
          "onednn_verbose,exec,cpu,pooling_v2,jit:avx2,backward_data,diff_src_bf16::blocked:acb:f0 "
          "diff_dst_bf16::blocked:acb:f0 ws_u8::blocked:acb:f0,,alg:pooling_max,mb2ic4_iw8ow4kw2sw2dw0pw0,0.1\n"
          "onednn_verbose,exec,cpu,reorder,jit:uni,undef,src_f32::blocked:ab:f0 dst_f32::blocked:ba:f0,,,2x3,0.1\n"
          "onednn_verbose,exec,cpu,reorder,jit:uni,undef,src_f32::blocked:ab:f0 dst_f32::blocked:ba:f0,,,2x4,0.1\n" +
          log_line("sum").substr(0, 290)),
      ElementsAre(parse_problem("conv input=2x4x9 filters=8 kernel=3 pass=backward_filter bias=1 dy.layout=nchw8c")
                      ->canonical(),
                  parse_problem("maxpool input=2x4x8 kernel=2 pass=backward type=bf16 layout=nhwc indices=compact")
                      ->canonical(),
                  "5 2x the primitive reorder", "7 1x a line that is cut short"));
}

TEST_F(Command, ImportPrintsAListAndNamesWhatItSkipped) {
  write_file(path("shapes"), "ic3ih8oc4kh3nstem\n2x3:3x4\n");
  EXPECT_EQ(convjit("import shapes --set layout=nhwc >list").output,
            "convjit: shapes:2: skipped '2x3:3x4', which is not a shape\n");
  EXPECT_EQ(read_file(path("list")), "stem: conv input=2x3x8x8 filters=4 kernel=3 layout=nhwc\n");
  expect_failure("import shapes --set layot=nhwc", 1, "shapes:1, with layot=nhwc: conv: unknown key");
  expect_failure("import list", 1, "it has no convolution or pooling");
}

}  // namespace
}  // namespace cj::test
