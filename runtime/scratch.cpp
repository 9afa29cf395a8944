#include "runtime/scratch.h"

#include <utility>

#include "compiler/integers.h"
#include "compiler/target.h"

namespace cj {

LentScratch::Block* LentScratch::spare() {
  thread_local bool has_ended = false;
  struct Kept : Block {
    ~Kept() { has_ended = true; }
  };
  if (has_ended) return nullptr;
  thread_local Kept kept;
  return &kept;
}

// The block leaves the thread's keeping while it is in use, since a parallel-for may start another
// call on a thread that waits.
LentScratch::LentScratch(size_t bytes) {
  if (spare()) block_ = std::exchange(*spare(), {});
  if (block_.bytes >= bytes) return;
  block_.memory.reset();
  block_.memory.reset(std::aligned_alloc(cache_line_bytes, round_up(static_cast<int64_t>(bytes), cache_line_bytes)));
  if (!block_.memory) fail(Fault::out_of_memory, "cannot allocate {} bytes of scratch", bytes);
  block_.bytes = bytes;
}

LentScratch::~LentScratch() {
  constexpr size_t most_kept = size_t{256} << 20;
  if (spare() && block_.bytes <= most_kept && block_.bytes > spare()->bytes) *spare() = std::move(block_);
}

}  // namespace cj
