#include <gtest/gtest.h>

#include "tests/scratch_folder.h"
#include "tests/tune/saboteur.h"

int main(int count, char** words) try {
  if (count == 2 && words[1] == cj::tune::worker_flag) {
    cj::tune::serve(cj::test::sabotaged);
    return 0;
  }
  ::testing::InitGoogleTest(&count, words);
  const cj::test::ScratchFolder cache;  // so that the user's own files are neither read nor filled
  setenv("CONVJIT_CACHE_DIR", cache.path.c_str(), 1);
  for (const char* variable : {"CONVJIT_DB", "CONVJIT_RECORD"}) unsetenv(variable);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
