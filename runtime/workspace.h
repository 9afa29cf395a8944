#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/device.h"

namespace cj {

/// An arena whose memory lasts until the end of the scope that it was taken in. What does not fit its block gets
/// blocks of its own, and the end of the outermost scope then grows the block to the most that was in use.
class Workspace {
 public:
  /// The options are `key=value` words.
  Workspace(std::string_view name, std::string_view options);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  void enter() { scopes_.push_back({used_, spills_.size()}); }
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
  size_t capacity() const { return block_.bytes; }
  size_t peak() const { return peak_; }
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
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };
  struct Scope {
    size_t used, spills;
  };

  Block new_block(size_t bytes);
  void regrow(size_t bytes);
  void unwind();

  std::string name_;
  const cuda::Device* device_ = nullptr;
  size_t limit_ = INT64_MAX;
  bool checks_ = false;

  Block block_;
  std::vector<Block> spills_;
  std::vector<Scope> scopes_;
  size_t used_ = 0, peak_ = 0, allocations_ = 0;
  std::deque<std::vector<Block>> quarantine_;  // of the latest outermost scopes, so that no address comes back soon
};

}  // namespace cj

struct cj_workspace : cj::Workspace {};
