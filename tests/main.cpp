#include <gtest/gtest.h>

#include "tests/scratch_folder.h"
#include "tests/tune/saboteur.h"

int main(int count, char** words) try {
  if (count == 2 && words[1] == cj::tune::worker_flag) {
    cj::tune::serve(cj::test::sabotaged);
    return 0;
  }
  ::testing::InitGoogleTest(&count, words);
  const cj::test::Isolation isolation;
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
