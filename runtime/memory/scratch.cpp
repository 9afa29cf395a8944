#include "runtime/memory/scratch.h"

#include <pthread.h>

#include <optional>

namespace cj {
namespace {

// Not a thread_local: exit handlers would find it destroyed, and registering its destructor aborts without memory.
const std::optional<pthread_key_t> spare = [] {
  pthread_key_t key{};
  const auto destroy = [](void* workspace) { delete static_cast<Workspace*>(workspace); };
  return pthread_key_create(&key, destroy) == 0 ? std::optional(key) : std::nullopt;
}();

}  // namespace

ThreadWorkspace::ThreadWorkspace() {
  if (spare) workspace_.reset(static_cast<Workspace*>(pthread_getspecific(*spare)));
  if (spare) pthread_setspecific(*spare, nullptr);
  if (!workspace_) workspace_ = std::make_unique<Workspace>("scratch", "");
}

ThreadWorkspace::~ThreadWorkspace() {
  constexpr size_t most_kept = size_t{256} << 20;
  if (!spare || pthread_getspecific(*spare) || workspace_->peak_bytes() > most_kept) return;
  Workspace* const kept = workspace_.release();
  if (pthread_setspecific(*spare, kept) != 0) delete kept;
}

}  // namespace cj
