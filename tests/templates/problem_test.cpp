#include "templates/operator/problem.h"

#include "templates/operators.h"
#include "templates/pool/problem.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

std::string canonical(const std::string& text) { return parse_problem(text)->canonical(); }

int64_t output_length(const std::string& keys) {
  return parse_problem("conv filters=1 " + keys)->arguments()[2].shape[2];
}

TEST(Problem, OutputSizeFollowsPaddingAndRounding) {
  EXPECT_EQ(output_length("input=1x1x10 kernel=3"), 8);
  EXPECT_EQ(output_length("input=1x1x10 kernel=3 dilation=2 pad=1:2"), 9);
  EXPECT_EQ(output_length("input=1x1x10 kernel=3 stride=2"), 4);
  EXPECT_EQ(output_length("input=1x1x10 kernel=3 stride=2 round=ceil"), 5);
  EXPECT_EQ(output_length("input=1x1x5 kernel=2 stride=2 pad=1 round=ceil"), 3);  // the next would start in the padding
  EXPECT_EQ(output_length("input=1x1x10 kernel=3 stride=3 pad=same"), 4);
  EXPECT_EQ(output_length("input=1x1x10 kernel=4 pad=causal"), 10);
  EXPECT_EQ(output_length("input=1x1x2 kernel=3 stride=2 round=ceil"), 1);
}

TEST(Problem, SpellingsOfOneProblemAgree) {
  const std::string base = "conv input=2x4x8x8 filters=4 ";
  for (const auto& [spelling, expected] : std::vector<std::pair<std::string, std::string>>{
           {"pad=same kernel=3x3 stride=1 type=f32 bias=0 pass=forward accumulate=-0", "kernel=3 pad=1"},
           {"kernel=2 pad=same", "kernel=2 pad=0:1"},
           {"kernel=2 pad=same_lower", "kernel=2 pad=1:0"},
           {"kernel=3 dilation=2 pad=causal", "kernel=3 dilation=2 pad=4:0"},
           {"kernel=3 stride=2 round=ceil", "kernel=3 stride=2 pad=0:1"},
           {"kernel=1 dilation=5", "kernel=1"},
           {"kernel=1 x.layout=nhwc y.strides=256x1x32x4", "kernel=1 layout=nhwc"},
           {"kernel=1 act=leaky_relu slope=1e-2", "kernel=1 act=leaky_relu"}}) {
    EXPECT_EQ(canonical(base + spelling), base + expected);
  }
}

TEST(Problem, CanonicalFormKeepsTheMeaning) {
  for (int seed = 0; seed < cases(6000, 100000); ++seed) {
    const std::string text = random_problem(families[seed % families.size()], seed, 1e9);
    const auto original = parse_problem(text);
    const auto again = parse_problem(original->canonical());
    ASSERT_EQ(again->canonical(), original->canonical()) << text;
    if (const auto* pooling = dynamic_cast<const pool::PoolingProblem*>(original.get())) {
      const pool::Pooling& respelt = dynamic_cast<const pool::PoolingProblem&>(*again).pool;
      for (int d = 0; d < rank; ++d) ASSERT_TRUE(pooling->pool.bins[d].axis == respelt.bins[d].axis) << text;
    }
    const std::vector<Argument> before = original->arguments(), after = again->arguments();
    ASSERT_EQ(before.size(), after.size()) << text;
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_EQ(before[i].shape, after[i].shape) << text;
      ASSERT_TRUE(before[i].layout == after[i].layout || before[i].layout.span() == 0) << text;
    }
  }
}

TEST(Problem, ArgumentsComeInAFixedOrder) {
  for (const auto& [text, expected] : std::vector<std::pair<std::string, std::string>>{
           {"conv w.constant=1 residual=1 bias=1 filters=1", "x w bias residual y packed scratch "},
           {"conv w.constant=1 bias=1 filters=1 pass=backward_data", "dy w dx packed scratch "},
           {"conv_transpose bias=1 filters=1 pass=backward_filter", "x dy dw dbias scratch "},
           {"maxpool indices=flat", "x y indices scratch "},
           {"maxpool indices=compact pass=backward", "dy indices dx scratch "},
           {"lppool pass=backward", "dy x dx scratch "}}) {
    const auto problem = parse_problem(text + " input=1x1x4 kernel=1");
    std::string names;
    for (const Argument& argument : problem->arguments()) names += argument.name + " ";
    EXPECT_EQ(names, expected);
  }
}

TEST(Problem, ErrorsNameTheKeyAndTheCause) {
  const std::string base = "conv input=1x64x56x56 filters=64 ";
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "a problem starts with its operator"},
           {"cnov input=1x1x1", "unknown operator 'cnov'; did you mean 'conv'?"},
           {base, "conv: the key 'kernel' is missing"},
           {base + "kernel=3 stride=0", "conv: stride=0 is out of range"},
           {base + "kernel=59 pad=1",
            "kernel=59 spans 59 elements of spatial axis 1, but the padded input has only 58"},
           {base + "kernel=3 groups=3", "conv: groups=3 does not divide the 64 channels of input=1x64x56x56"},
           {"conv input=1x6x5 filters=4 kernel=1 groups=3", "groups=3 does not divide filters=4"},
           {base + "kernel=3 strides=2", "unknown key 'strides'; did you mean 'stride'?"},
           {base + "kernel=3 padding=1", "did you mean 'pad'?"},
           {base + "kernel=3 kernel=3", "the key 'kernel' is repeated"},
           {base + "kernel=", "the key 'kernel' has no value"},
           {base + "kernel 3", "'kernel' is not key=value"},
           {base + "kernel=3x3x3", "kernel=3x3x3 has 3 entries, but the input has 2 spatial axes"},
           {base + "kernel=3.0", "'3.0' is not an integer"},
           {base + "kernel=3 pad=-1", "pad=-1 is out of range"},
           {base + "kernel=3 pad=1:2:3", "an entry is P or BEGIN:END"},
           {base + "kernel=3 stride=2 round=strict", "round=strict, but stride 2 does not divide"},
           {base + "kernel=3 layout=NHWC", "layout=NHWC is unknown; did you mean 'nhwc'?"},
           {base + "kernel=3 bias=true", "bias=true must be 0 or 1"},
           {base + "kernel=3 slope=0.1", "applies only with act=leaky_relu"},
           {base + "kernel=3 residual.layout=nhwc", "applies only with residual=1"},
           {base + "kernel=3 accumulate=1e300", "out of range for f32"},
           {base + "kernel=3 dx.layout=nhwc", "this problem has no argument 'dx'"},
           {base + "kernel=3 pass=backward", "pass=backward is unknown"},
           {base + "kernel=3 pass=backward_data act=relu", "act=relu applies only to pass=forward"},
           {base + "kernel=3 pass=backward_filter w.constant=1", "does not apply to pass=backward_filter"},
           {base + "kernel=3 output_pad=0", "applies only to conv_transpose"},
           {"conv_transpose input=1x1x4 filters=1 kernel=3 stride=2 output_pad=2",
            "must be less than the stride or the dilation"},
           {"conv_transpose input=1x1x4 filters=1 kernel=3 pad=same", "pad=same must be numeric"},
           {"conv_transpose input=1x1x4 filters=1 kernel=3 pad=3", "pad=3 leaves none of the 6 outputs"},
           {"maxpool input=1x1x4", "the key 'kernel' is missing, or else 'output'"},
           {"maxpool input=1x1x4 output=2 stride=2", "stride=2 conflicts with output"},
           {"maxpool input=1x1x4 output=0", "output=0 is out of range"},
           {"maxpool input=1x1x4 kernel=2 divisor=1", "applies only to avgpool"},
           {"maxpool input=1x1x4 kernel=2 indices=flat pass=backward x.layout=nhwc", "no argument 'x'"},
           {"avgpool input=1x1x4 kernel=2 divisor=0", "divisor=0 is zero"},
           {"lppool input=1x1x4 kernel=2 p=0.5", "p=0.5 is out of range: the least is 1"},
           {"lppool input=1x1x4 kernel=2 eps=-1", "eps=-1 is out of range"},
           {"reorder input=1x1x4 kernel=2", "unknown key 'kernel'"},
           {base + "kernel=3 accumulate=nan", "accumulate=nan is not a finite number"},
           {base + "kernel=3 x.layout=nhwc x.strides=1x1x1x1", "conflicts with x.strides"},
           {base + "kernel=3 x.strides=1x1", "needs 4 strides"},
           {base + "kernel=3 y.strides=0x3000x53x1", "overlap itself"},
           {base + "kernel=3 act=\x1b[2J", "act=\\x1b[2J is unknown"},
           {"conv input=1x0x5 filters=1 kernel=1", "only the batch may be 0"},
           {"conv input=5x5 filters=1 kernel=1", "must be NxCxW, NxCxHxW or NxCxDxHxW"},
           {"conv input=1x1x99999999999999999999 filters=1 kernel=1", "overflows 64 bits"},
           {"conv input=4294967296x4294967296x1 filters=1 kernel=1",
            "the size of x, of shape 4294967296x4294967296x1, overflows 64 bits"},
           {base + "kernel=3 dilation=9223372036854775807", "dilation"},
           {base + "kernel=3 pad=9223372036854775807", "pad"}}) {
    EXPECT_THAT(error_of([&text = text] { parse_problem(text); }), HasSubstr(message)) << text;
  }
}

TEST(Problem, OutputRowsMayInterleaveWithoutOverlap) {
  EXPECT_THAT(canonical("conv input=1x1x2x3 filters=1 kernel=1 y.strides=0x0x3x2"), HasSubstr("y.strides=0x0x3x2"));
}

}  // namespace
}  // namespace cj::test
