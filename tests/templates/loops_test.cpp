// The operators that a model's other steps are made of.
#include "tests/support.h"
#include "tests/templates/checker.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Loops, GiveKnownResults) {
  EXPECT_THAT(
      run_on("map input=2x2 f=sub(x0,x1);mul(t0,t0) x1.strides=0x1", {{"x0", {1, 2, 3, 5}}, {"x1", {1, 0}}})["y"],
      ElementsAre(0, 4, 4, 25));
  EXPECT_THAT(run_on("map input=2 f=leaky_relu(x0,0.5)", {{"x0", {-4, 3}}})["y"], ElementsAre(-2, 3));
  EXPECT_THAT(run_on("sum input=2x3 output=2x1 scale=0.5", {{"x0", {1, 2, 3, 4, 5, 7}}})["y"], ElementsAre(3, 8));
  EXPECT_THAT(run_on("max input=2x3 output=1x3 f=abs(x0)", {{"x0", {1, -6, 3, 4, 5, 2}}})["y"], ElementsAre(4, 6, 3));
  EXPECT_THAT(run_on("sum input=0x2 output=1x2", {})["y"], ElementsAre(0, 0));
  EXPECT_THAT(run_on("resample input=3 axis=0 output=2 taps=2",
                     {{"x", {2, 4, 8}}, {"positions", {0, 1, 2, 1}}, {"weights", {.5, .5, 1, -1}}})["y"],
              ElementsAre(3, 4));
}

TEST(Loops, APositionPastTheEndReadsTheLast) {
  EXPECT_THAT(run_on("resample input=3 axis=0 output=2", {{"x", {2, 4, 8}}, {"positions", {4e9, 3}}})["y"],
              ElementsAre(8, 8));
}

TEST(Loops, IntegerResultsAreTheNearestInRange) {
  const measure::Arrays given{{"x0", {-3e9, -1.5, NAN, 300.5, 3e9}}};
  for (const char* options : {"", "backend=llvm", "backend=interpreter"}) {
    EXPECT_THAT(run_on("map input=5 y.type=u8", given, options)["y"], ElementsAre(0, 0, 0, 255, 255));
    EXPECT_THAT(run_on("map input=5 y.type=i32", given, options)["y"], ElementsAre(-0x1p31, -1, 0, 300, 0x1p31 - 1));
  }
}

TEST(Loops, MatchTheReferenceAndKeepTheirSpelling) {
  for (const char* text : {
           "map input=3x21x5x7 f=mul(x0,x1);add(t0,1.5);gelu(t1) x0.strides=735x1x147x21 x1.strides=0x1x0x0",
           "map input=2x3x2x3x2x3 x0.strides=1x2x6x12x36x72 y.strides=216x72x36x12x6x2",
           "map input=37 f=less(x0,x1);where(t0,x0,-inf);exp(t1) type=f16 x1.type=bf16",
           "map input=37 f=sin(x0)",
           "map input=5x19 f=2.5",
           "map input=5x19 type=i32 x0.strides=1x5",
           "map input=5x19 type=i64 y.strides=1x5",
           "map input=19 f=integer_to_i32(x0) type=i64 y.type=i32",
           "map input=19 f=integer_to_u8(x0) type=i32 y.type=u8",
           "map input=19 f=mul(x0,200);integer_to_u8(t0) type=f64",
           "map input=4x0",
           "sum input=2x19x6x5 output=2x19x1x1 f=sub(x0,x1);mul(t0,t0) scale=0.25 x1.strides=19x1x0x0",
           "sum input=3000x3 output=1x3 type=f16 y.type=f32",
           "max input=7x33 output=7x1 type=i32",
           "resample input=2x9x17 axis=1 output=13 taps=4 type=f64",
           "resample input=2x9x17 axis=2 output=5 type=u8 x.strides=153x1x9",
           "resample input=9x3 axis=0 output=5 type=i64",
       }) {
    const std::string canonical = parse_problem(text)->canonical();
    EXPECT_EQ(parse_problem(canonical)->canonical(), canonical);
    for (const char* options :
         {"threads=2", "backend=llvm", "backend=interpreter isa=avx2", "backend=interpreter isa=sm_90"})
      Checker(text, options).check_all();
  }
}

TEST(Loops, ErrorsNameTheCause) {
  for (const auto& [text, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"map input=4 f=add(mul(x0,x0),1)", "calls do not nest"},
           {"map input=4 f=rellu(x0)", "relu"},
           {"map input=4 f=add(x0)", "gives 1 arguments to add, which takes 2"},
           {"map input=4 f=add(x0,t0)", "has 't0'"},
           {"map input=4 f=add(x0,x2)", "skips an operand"},
           {"map input=4 x1.strides=1", "unknown key 'x1.strides'"},
           {"map input=4x4 x0.strides=1", "needs 2 numbers"},
           {"map input=4x4 y.strides=2x1", "overlap"},
           {"map input=4x4 x0.strides=1x4000000000000000000", "overflows"},
           {"sum input=4x4 output=2x4", "each 1 or as in 4x4"},
           {"resample input=4 axis=1 output=2", "axis=1"},
           {"resample input=4 axis=0 output=2 taps=2 type=u8", "only to real numbers"},
       }) {
    EXPECT_THAT([&] { parse_problem(text); }, ::testing::ThrowsMessage<Error>(HasSubstr(cause))) << text;
  }
}

}  // namespace
}  // namespace cj::test
