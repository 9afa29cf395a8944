#include "runtime/scratch.h"

namespace cj {
namespace {

/// Null once the thread has begun to end, when exit handlers may still run kernels.
std::unique_ptr<Workspace>* spare() {
  thread_local bool has_ended = false;
  struct Kept : std::unique_ptr<Workspace> {
    ~Kept() { has_ended = true; }
  };
  if (has_ended) return nullptr;
  thread_local Kept kept;
  return &kept;
}

}  // namespace

ThreadWorkspace::ThreadWorkspace() {
  if (spare()) workspace_ = std::move(*spare());
  if (!workspace_) workspace_ = std::make_unique<Workspace>("scratch", "");
}

ThreadWorkspace::~ThreadWorkspace() {
  constexpr size_t most_kept = size_t{256} << 20;
  if (spare() && workspace_->capacity() <= most_kept) *spare() = std::move(workspace_);
}

}  // namespace cj
