#include "runtime/bindings/onnxruntime/threads.h"

#include <chrono>
#include <condition_variable>
#include <thread>

namespace cj::ort {
namespace {

/// Each task holds its thread until no other has come for a while, so no thread counts twice.
struct Rendezvous {
  void arrive() {
    constexpr std::chrono::milliseconds patience(20);
    std::unique_lock lock(mutex);
    if (is_over) return;
    ++present;
    changed.notify_all();
    for (int seen = 0; !is_over && seen != present && present < most;) {
      seen = present;
      changed.wait_for(lock, patience, [&] { return is_over || present != seen; });
    }
    is_over = true;
    changed.notify_all();
  }

  const int most = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  std::mutex mutex;
  std::condition_variable changed;
  int present = 0;
  bool is_over = false;
};

}  // namespace

void in_pool(void* context, std::int64_t count, cj_task task, void* closure) {
  std::pair both(task, closure);
  const auto run = [](void* given, size_t index) {
    const auto& [function, argument] = *static_cast<decltype(both)*>(given);
    function(argument, static_cast<std::int64_t>(index));
  };
  Ort::KernelContext(static_cast<OrtKernelContext*>(context)).ParallelFor(run, count, 0, &both);
}

int PoolSize::Run::threads(const Ort::KernelContext& context) const {
  const auto is_due = [&] { return pool_.threads_ == 0 || (pool_.counts_left_ > 0 && pool_.runs_ == 1); };
  if (!is_due()) return pool_.threads_;
  const std::scoped_lock lock(pool_.counting_);
  if (!is_due()) return pool_.threads_;
  Rendezvous all;
  context.ParallelFor([](void* given, size_t) { static_cast<Rendezvous*>(given)->arrive(); }, all.most, 0, &all);
  pool_.counts_left_ = pool_.runs_ == 1 || all.present == all.most ? 0 : pool_.counts_left_ - 1;
  return pool_.threads_ = std::max<int>(pool_.threads_, all.present);
}

}  // namespace cj::ort
