// These tests run on the simulated driver, or on the real one if CONVJIT_TEST_GPU is set.
#include <gtest/gtest.h>

#include "tests/scratch_folder.h"
#include "tests/simulator/client.h"

int main(int count, char** words) try {
  ::testing::InitGoogleTest(&count, words);
  if (!std::getenv("CONVJIT_TEST_GPU")) cj::simulator::select();
  const cj::test::ScratchFolder cache;
  setenv("CONVJIT_CACHE_DIR", cache.path.c_str(), 1);
  for (const char* variable : {"CONVJIT_DB", "CONVJIT_RECORD"}) unsetenv(variable);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
