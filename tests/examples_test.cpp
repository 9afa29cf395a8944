#include "templates/fields.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {
namespace {

TEST(Examples, OneLayerGivesItsKnownResult) { EXPECT_EQ(shell("'" BUILD_DIR "/convjit_layer'").status, 0); }

TEST(Examples, TheNetworkLearns) {
  const Outcome outcome = shell("'" BUILD_DIR "/convjit_training'");
  ASSERT_EQ(outcome.status, 0);
  const std::vector<std::string_view> words = split_words(outcome.output);
  EXPECT_LT(std::stod(std::string(words.at(1))), 0.6);
  EXPECT_GT(std::stod(std::string(words.back())), 0.95);
}

}  // namespace
}  // namespace cj::test
