#include <cmath>

#include "runtime/tools/cli/npy.h"
#include "runtime/tools/lists/problem_list.h"
#include "runtime/tools/measure/check.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::string npy(const std::string& type, const std::string& shape, const std::string& data,
                const std::string& fortran = "False") {
  const std::string header = "{'descr': " + type + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, ConvertsTypesAndByteOrders) {
  const auto value = [](const std::string& type, const std::string& data) {
    return cli::parse_npy(npy("'" + type + "'", "()", data)).values.at(0);
  };
  EXPECT_EQ(value("<f4", "\0\0\xc0\x3f"s), 1.5);
  EXPECT_EQ(value(">f4", "\x3f\xc0\0\0"s), 1.5);
  EXPECT_EQ(value(">f8", "\xc0\x04\0\0\0\0\0\0"s), -2.5);
  EXPECT_EQ(value("<f2", "\0\xbe"s), -1.5);
  EXPECT_EQ(value("<f2", "\1\0"s), 0x1p-24);
  EXPECT_EQ(value("<f2", "\0\x7c"s), INFINITY);
  EXPECT_EQ(value("<i2", "\xfe\xff"), -2);
  EXPECT_EQ(value(">u2", "\xff\xfe"), 65534);
  EXPECT_EQ(value("<i8", std::string(8, '\xff')), -1);
  EXPECT_EQ(value("|b1", "\1"), 1);
}

TEST(Npy, ConvertsFortranOrder) {
  const cli::Npy array = cli::parse_npy(npy("'|u1'", "(2, 3, 2)", "\0\1\2\3\4\5\6\7\10\11\12\13"s, "True"));
  EXPECT_THAT(array.shape, ElementsAre(2, 3, 2));
  EXPECT_THAT(array.values, ElementsAre(0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11));
}

TEST(Npy, ReadsWhatItWritesAndNoPartOfIt) {
  const std::string bytes = cli::spell_npy({{3}, {0.1, -2, 1e300}}, ir::Scalar::f64);
  EXPECT_EQ(bytes.size() % 64, 3 * sizeof(double));
  EXPECT_THAT(cli::parse_npy(bytes).values, ElementsAre(0.1, -2, 1e300));
  for (size_t length = 6; length < bytes.size(); ++length) {
    EXPECT_THAT(error_of([&] { cli::parse_npy(bytes.substr(0, length)); }), HasSubstr("truncated")) << length;
  }
}

TEST(Npy, ExplainsWhatItCannotRead) {
  const auto error = [](const std::string& bytes) { return error_of([&] { cli::parse_npy(bytes); }); };
  EXPECT_EQ(error("PK\3\4"), "it is not an .npy file");
  EXPECT_THAT(error(npy("'<c8'", "()", "12345678")), HasSubstr("'<c8' is not a real number's"));
  EXPECT_THAT(error(npy("[('a', '<f4')]", "()", "1234")), HasSubstr("'descr' does not describe an array of numbers"));
  EXPECT_THAT(error(npy("'|u1'", "(1,)", "12")), HasSubstr("too long"));
  EXPECT_THAT(error(npy("'|u1'", "(-1,)", "")), HasSubstr("out of range"));
  EXPECT_THAT(error(npy("'<f8'", "(4294967296, 4294967296)", "")), HasSubstr("overflow"));
}

TEST(ProblemList, AKeyAppliesToTheProblemsThatTakeIt) {
  const std::string conv = "conv input=1x2x9 filters=2 kernel=2", pool = "maxpool input=1x2x9 kernel=2",
                    dw = conv + " pass=backward_filter", list = fmt::format("{}\n{}\n{}", pool, conv, dw);
  const auto with = [&](const char* keys) {
    std::vector<std::string> problems;
    for (const auto& listed : parse_problem_list(list, "list", keys)) problems.push_back(listed.problem->canonical());
    return problems;
  };
  EXPECT_THAT(with("w.constant=1 type=f64 act=relu indices=flat"),
              ElementsAre(pool + " type=f64 indices=flat", conv + " type=f64 act=relu w.constant=1", dw + " type=f64"));
  EXPECT_THAT(with("w.layout=ohwi"), ElementsAre(pool, conv + " w.layout=ohwi", dw));
  for (const auto& [keys, message] : {std::pair{"type=f64 p=3", "list:1, with type=f64 p=3: maxpool: "},
                                      {"w.konstant=1", "unknown key 'w.konstant'"},
                                      {"w.constant=2", "list:2, with w.constant=2: conv: w.constant=2 must be 0 or 1"}})
    EXPECT_THAT(error_of([&, keys = keys] { with(keys); }), HasSubstr(message));
  EXPECT_THAT(error_of([&] { parse_problem_list(list + "\n" + pool + " bias=1", "list", "bias=1"); }),
              HasSubstr("list:4"));
}

TEST(ProblemList, CountsRepeatsAndKeepsNames) {
  const auto list = parse_problem_list(
      "\xef\xbb\xbf# comment\r\n\r\n"
      "block 1: conv input=1x1x9 filters=2 kernel=2 pad=0:1 type=f32  # why\r\n"
      "conv input=1x1x9 filters=3 kernel=2 pad=1:0\n"
      "again:conv filters=2 input=1x1x9 kernel=2 pad=same",
      "list", "type=f64");
  ASSERT_EQ(list.size(), 2U);
  EXPECT_EQ(list[0].name, "block 1");
  EXPECT_EQ(list[0].count, 2);
  EXPECT_EQ(list[1].name, "");
  EXPECT_EQ(list[1].problem->canonical(), "conv input=1x1x9 filters=3 kernel=2 pad=1:0 type=f64");
}

TEST(ProblemList, IsReadAsPeopleTypeIt) {
  const auto read = [](const std::string& line) { return parse_problem_list("\r\n" + line, "list").at(0); };
  const ListedProblem listed =
      read("Stem :\tCONV Input = 1X3X9X9\tfilters =4 kernel= 3,5 Stride=2, 1 pad=0:2,2 Layout=NHWC W.Constant=1 ");
  EXPECT_EQ(listed.name, "Stem");
  EXPECT_EQ(listed.problem->canonical(),
            "conv input=1x3x9x9 filters=4 kernel=3x5 stride=2x1 pad=0:2x2 layout=nhwc w.constant=1");
  for (const std::string keys :
       {"input=1x3x1,024 kernel=1", "input=1,3,1,024 kernel=1", "input=1x3x9 kernel=1, pad=0",
        "input=1x3x9 kernel=1 accumulate=0,5", "input=1x3x9x9 kernel=3 5", "input=1x3x9 kernel = pad=1"})
    EXPECT_THAT(error_of([&] { read("maxpool " + keys); }), ::testing::StartsWith("list:2: maxpool: ")) << keys;
}

TEST(ProblemList, ErrorsGiveTheLine) {
  EXPECT_EQ(error_of([] { parse_problem_list("\n# one\nconv input=1x1x9\n", "net.txt"); }),
            "net.txt:3: conv: the key 'filters' is missing");
  EXPECT_EQ(error_of([] { parse_problem_list("# nothing\n", "net.txt"); }), "net.txt: it lists no problem");
}

TEST(Reference, MatchesALiteralSum) {
  const measure::Arrays tensors{
      {"x", {1, 2, 3, 4, 5, 10, 20, 30, 40, 50}}, {"w", {1, -1, 2, 3}}, {"bias", {0.5, 1}}, {"y", {1, 1, 1, 2, 2, 2}}};
  const measure::Expected expected =
      measure::reference(
          *parse_problem("conv input=1x2x5 filters=2 groups=2 kernel=2 dilation=2 stride=2 pad=1 bias=1 accumulate=10"),
          tensors)
          .at("y");
  EXPECT_THAT(expected.values, ElementsAre(8.5, 8.5, 14.5, 81, 181, 101));
}

TEST(Reference, ErrorSeesWrongNumbersAndStrayNans) {
  const measure::Expected expected{{3, 4, NAN, INFINITY}};
  EXPECT_EQ(measure::relative_error({3, 4, NAN, INFINITY}, expected), 0);
  EXPECT_EQ(measure::relative_error({3, 5, NAN, INFINITY}, expected), 0.2);
  EXPECT_EQ(measure::relative_error({3, NAN, NAN, INFINITY}, expected), INFINITY);
  EXPECT_EQ(measure::relative_error({3, 4, 0, INFINITY}, expected), INFINITY);
}

}  // namespace
}  // namespace cj::test
