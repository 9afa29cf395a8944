// A forked child has only the thread that called fork, so whatever another was doing would stay half done in it.
#pragma once

#include <mutex>

namespace cj {

/// While a thread has one, a fork in any other waits. They nest.
struct ForkDelay {
  ForkDelay() noexcept { begin(); }
  ~ForkDelay() { end(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

  static void begin() noexcept;
  static void end() noexcept;
};

/// One that no child finds locked.
class Mutex {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  std::mutex mutex_;
};

/// Whether the process may have lost threads in a fork since the library was loaded.
bool may_have_forked();

}  // namespace cj
