#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/device.h"

namespace cj {

/// An arena whose memory lasts until the end of the scope that it was taken in. What fits no block gets one of
/// its own. The end of a scope puts a single block in the place of those, for the next scope like it.
class Workspace {
 public:
  /// The options are `key=value` words.
  Workspace(std::string_view name, std::string_view options);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  void enter() { scopes_.push_back({used_, used_}); }
  void leave();
  /// Null for no bytes.
  void* allocate(size_t bytes);
  /// Copies to `other`, on a stream if the memory is a GPU's.
  void* move_to(Workspace& other, void* memory, size_t bytes, cuda::Driver::Handle stream, bool waits);
  /// Throws unless the bytes were taken from this workspace, in a scope that is open.
  void require_live(const void* memory, size_t bytes) const;

  const std::string& name() const { return name_; }
  /// -1 for the host.
  int device() const { return device_ ? device_->number : -1; }
  size_t peak_bytes() const { return peak_; }
  size_t allocations() const { return allocations_; }

  /// Runs `body` in a scope, which ends even if it throws.
  template <class Body>
  void in_scope(const Body& body) {
    enter();
    try {
      body();
    } catch (...) {
      unwind();
      throw;
    }
    leave();
  }

 private:
  // Places are counted as if all memory in use were one stack.
  struct Block {
    std::shared_ptr<void> memory;
    size_t start, end;
    size_t depth;  // of the outermost scopes that may take from it

    size_t bytes() const { return end - start; }
  };
  struct Scope {
    size_t start, reached;
  };

  /// Nothing from `start` on is in use.
  Block& block_for(size_t start, size_t end, size_t depth);
  void add_block(size_t start, size_t end, size_t depth);
  Scope unwind();
  void quarantine(const Block& block);

  std::string name_;
  const cuda::Device* device_ = nullptr;
  size_t limit_ = INT64_MAX;
  bool checks_ = false;

  std::vector<Block> blocks_;  // by their starts
  std::vector<Scope> scopes_;
  size_t used_ = 0, peak_ = 0, allocations_ = 0;
  std::list<Block> quarantine_;  // so that no address comes back soon
  size_t quarantined_ = 0;
};

}  // namespace cj

struct cj_workspace : cj::Workspace {};
