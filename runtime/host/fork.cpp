#include "runtime/host/fork.h"

#include <pthread.h>

#include <atomic>

namespace cj {
namespace {

// Delays share it, and a fork takes it alone. The fork goes first, or busy threads would starve it.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = open_gate;
thread_local int delays = 0;
std::atomic<bool> is_child = false;

void before_fork() {
  if (delays == 0) pthread_rwlock_wrlock(&gate);
}
void in_parent() {
  if (delays == 0) pthread_rwlock_unlock(&gate);
}
void in_child() {
  is_child = true;
  if (delays == 0) gate = open_gate;
}

const bool sees_forks = pthread_atfork(before_fork, in_parent, in_child) == 0;

}  // namespace

void ForkDelay::begin() noexcept {
  if (delays++ == 0) pthread_rwlock_rdlock(&gate);
}

void ForkDelay::end() noexcept {
  if (--delays == 0) pthread_rwlock_unlock(&gate);
}

bool may_have_forked() { return is_child || !sees_forks; }

}  // namespace cj
