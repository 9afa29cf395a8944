#pragma once

#include "runtime/memory/workspace.h"

namespace cj {

/// The workspace from which a thread lends scratch to a caller who brings none. It leaves the thread's keeping while it
/// is in use, since a parallel-for may start another call on a thread that waits.
class ThreadWorkspace {
 public:
  ThreadWorkspace();
  ~ThreadWorkspace();
  ThreadWorkspace(const ThreadWorkspace&) = delete;
  ThreadWorkspace& operator=(const ThreadWorkspace&) = delete;

  Workspace& operator*() const { return *workspace_; }

 private:
  std::unique_ptr<Workspace> workspace_;
};

}  // namespace cj
