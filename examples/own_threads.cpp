// A layer on the caller's own threads, in place of OpenMP's.
#include <atomic>
#include <barrier>
#include <convjit/convjit.hpp>
#include <iostream>
#include <thread>
#include <vector>

namespace {

/// Serves one caller at a time, who works too.
class Pool {
 public:
  explicit Pool(int size) : meeting_(size) {
    for (int i = 1; i < size; ++i) {
      workers_.emplace_back([this] {
        for (meeting_.arrive_and_wait(); task_; meeting_.arrive_and_wait()) work();
      });
    }
  }
  ~Pool() {
    task_ = nullptr;
    meeting_.arrive_and_wait();
  }

  static void parallel_for(void* context, std::int64_t count, cj_task task, void* closure) {
    Pool& pool = *static_cast<Pool*>(context);
    pool.task_ = task;
    pool.closure_ = closure;
    pool.left_ = count;
    pool.tasks_run += count;
    pool.meeting_.arrive_and_wait();
    pool.work();
  }

  std::int64_t tasks_run = 0;

 private:
  void work() {
    for (std::int64_t index = --left_; index >= 0; index = --left_) task_(closure_, index);
    meeting_.arrive_and_wait();
  }

  cj_task task_ = nullptr;
  void* closure_ = nullptr;
  std::atomic<std::int64_t> left_ = 0;
  std::barrier<> meeting_;
  std::vector<std::jthread> workers_;
};

}  // namespace

int main() try {
  constexpr int threads = 3;
  Pool pool(threads);
  const cj_execution how{.size = sizeof(cj_execution), .parallel_for = Pool::parallel_for, .context = &pool};
  const convjit::Kernel kernel(convjit::Pool{.input = {8, 64, 56, 56}, .kernel = 2}, {.threads = threads});

  std::vector<float> x(kernel.bytes("x") / sizeof(float)), y(kernel.bytes("y") / sizeof(float));
  x.back() = 7;
  kernel.run({.x = x.data(), .y = y.data()}, &how);
  std::cout << "the last output is " << y.back() << ", from " << pool.tasks_run << " tasks\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
