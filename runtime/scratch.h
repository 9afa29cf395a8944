#pragma once

#include <cstdlib>
#include <memory>

namespace cj {

/// Scratch for a caller who brings none. Each thread keeps its largest for its next call.
class LentScratch {
 public:
  explicit LentScratch(size_t bytes);
  ~LentScratch();
  LentScratch(const LentScratch&) = delete;
  LentScratch& operator=(const LentScratch&) = delete;

  void* data() const { return block_.memory.get(); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Block {
    std::unique_ptr<void, Free> memory;
    size_t bytes = 0;
  };
  /// Null once the thread has begun to end, when exit handlers may still run kernels.
  static Block* spare();

  Block block_;
};

}  // namespace cj
