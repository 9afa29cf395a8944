#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <convjit/convjit.hpp>
#include <thread>

namespace cj::test {

/// A kernel of the shared library with data for its arguments, prepared. Its one output is `y`, in f32.
struct Layer {
  /// Large enough for several tasks.
  static constexpr const char* usual = "conv input=1x32x30x30 filters=32 kernel=3 pad=1 bias=1 w.constant=1";

  explicit Layer(const std::string& options = "threads=3", const std::string& problem = usual,
                 const cj_execution* how = nullptr)
      : kernel(problem, options) {
    for (int argument = 0; argument < cj_argument_count(kernel.handle()); ++argument) {
      const size_t bytes = cj_argument_bytes(kernel.handle(), argument);
      pointers.push_back(memory.emplace_back(bytes).data());
      for (size_t i = 0; i < bytes / sizeof(float); ++i)
        static_cast<float*>(pointers.back())[i] = static_cast<float>(i * i % 19) / 8 - 1;
    }
    EXPECT_EQ(cj_prepare(kernel.handle(), pointers.data(), how), CJ_SUCCESS);
  }

  void*& operator[](const char* name) { return pointers.at(cj_argument_index(kernel.handle(), name)); }

  std::vector<float> run(const cj_execution* how = nullptr) const {
    std::vector<float> result(kernel.bytes("y") / sizeof(float), NAN);
    std::vector<void*> own = pointers;
    own[cj_argument_index(kernel.handle(), "y")] = result.data();
    EXPECT_EQ(cj_run(kernel.handle(), own.data(), how), CJ_SUCCESS) << cj_last_error();
    return result;
  }

  /// The error of a run with another pointer.
  std::string refusal(const char* argument, void* pointer) const {
    std::vector<void*> changed = pointers;
    changed.at(cj_argument_index(kernel.handle(), argument)) = pointer;
    return cj_run(kernel.handle(), changed.data(), nullptr) == CJ_INVALID ? cj_last_error() : "(accepted)";
  }

  convjit::Kernel kernel;
  std::vector<convjit::Buffer> memory;
  std::vector<void*> pointers;
};

inline constexpr cj_execution in_turn{.size = sizeof(cj_execution),
                                      .parallel_for = [](void*, int64_t count, cj_task task, void* closure) {
                                        for (int64_t i = 0; i < count; ++i) task(closure, i);
                                      }};

/// The cache is empty and has this limit, until the end of the scope.
struct CacheLimit {
  explicit CacheLimit(size_t bytes) {
    cj_cache_clear();
    cj_cache_set_limit(bytes);
  }
  ~CacheLimit() { cj_cache_set_limit(64 << 20); }
};

}  // namespace cj::test
