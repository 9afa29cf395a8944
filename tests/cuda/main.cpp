// These tests run on the simulated driver, or on the real one if CONVJIT_TEST_GPU is set.
#include <gtest/gtest.h>

#include "tests/scratch_folder.h"
#include "tests/simulator/client.h"

int main(int count, char** words) try {
  ::testing::InitGoogleTest(&count, words);
  if (!std::getenv("CONVJIT_TEST_GPU")) cj::simulator::select();
  const cj::test::Isolation isolation;
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
