// What the race and the survey share: a GPU, a clock on it, and a file of timings.
#pragma once

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/jit/kernel.h"

namespace cj::bench {

using Json = nlohmann::ordered_json;

inline constexpr const char* gpu_options = "backend=cuda device=0";

/// A kernel to compile. Without a schedule it takes the default.
struct Order {
  std::shared_ptr<const Problem> problem;
  std::string schedule{};

  std::shared_ptr<const Kernel> compile() const;
};

/// On all processors, since one after another would take minutes. `compile` then finds each in the disk cache, or meets
/// its error.
void compile_ahead(const std::vector<Order>& orders);

class Bench {
 public:
  /// It has so many seconds, and goes on from the timings that the file has.
  Bench(std::string path, int seconds);

  double seconds_left() const { return std::chrono::duration<double>(end_ - std::chrono::steady_clock::now()).count(); }
  bool has_timed(const Problem& problem, const std::string& group = "") const {
    return timed_.contains(group + problem.canonical());
  }
  /// Saves at once the row that `time` fills in, or else its error. Returns whether there was none.
  bool add_row(const Problem& problem, const std::function<void(Json&)>& time) const;
  /// Of one run among several in a CUDA graph, with warm caches. What is far slower than `rival` gets a rough time.
  double seconds_of(const std::function<void()>& enqueue, double rival = INFINITY) const;

  const cuda::Device& device = cuda::Device::numbered(0);
  const bool is_simulated = device.name.starts_with("simulated");
  void* stream() const { return stream_; }

 private:
  std::string path_;
  std::chrono::steady_clock::time_point end_;
  std::set<std::string> timed_;
  const cuda::Entered entered_{device};
  void* stream_ = nullptr;
};

}  // namespace cj::bench
