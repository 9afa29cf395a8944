#include <gtest/gtest.h>

#include "tests/scratch_folder.h"

int main(int count, char** words) try {
  ::testing::InitGoogleTest(&count, words);
  const cj::test::ScratchFolder cache;  // so that the user's own is neither read nor filled
  setenv("CONVJIT_CACHE_DIR", cache.path.c_str(), 1);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
