#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "compiler/support/environment.h"
#include "compiler/target/cpu.h"
#include "compiler/x86/x86.h"

namespace cj::test {

using ::testing::HasSubstr;

/// The command that this program runs under, if it is emulated. The programs that it starts need it too.
inline std::string emulator() { return environment("CONVJIT_TEST_EMULATOR"); }

/// The random suites take a sample, unless `./dev test --full` asks for all.
inline int cases(int sample, int full) {
  if (!emulator().empty()) return sample / 30 + 1;
  return std::getenv("CONVJIT_TEST_FULL") ? full : sample;
}

/// The instruction sets that this processor can run.
inline std::vector<std::string> native_isas() {
  return host().runs(Isa::avx512) ? std::vector<std::string>{"avx2", "avx512"} : std::vector<std::string>{"avx2"};
}
/// Each back end with each of them.
inline std::vector<std::string> native_options() {
  std::vector<std::string> all{"backend=llvm isa=x86-64"};
  for (const std::string& isa : native_isas())
    all.insert(all.end(), {"backend=x86 isa=" + isa, "backend=llvm isa=" + isa});
  return all;
}

/// The message of the error that `action` throws.
template <class Action>
std::string error_of(const Action& action, Fault fault = Fault::invalid) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), fault) << error.what();
    return error.what();
  }
  return "(no error)";
}

/// The same numbers for a seed, whichever the standard library.
class Random {
 public:
  explicit Random(int seed) : generator_(seed) {}
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(generator_() % (most - least + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 generator_;
};

}  // namespace cj::test
