#pragma once

#include <functional>
#include <future>
#include <list>
#include <unordered_map>

#include "runtime/host/fork.h"
#include "runtime/jit/kernel.h"

namespace cj {

/// Kernels by their canonical key, and by the spellings that led to it, which need no parsing.
/// It drops those asked for longest ago; whoever holds a kernel keeps it alive.
class KernelCache {
 public:
  using Shared = std::shared_ptr<const Kernel>;
  static constexpr size_t default_limit = size_t{64} << 20;

  /// Null if the spelling is not known.
  Shared find(const std::string& spelling);
  /// Calls `compile` outside the lock, and once, however many threads ask. If it throws, the next of them tries.
  Shared find_or_compile(const std::string& key, const std::string& spelling, const std::function<Shared()>& compile);

  void set_limit(size_t bytes);
  void clear();
  size_t bytes() const;

 private:
  struct Entry {
    Shared kernel;
    std::vector<std::string> names;
    size_t bytes;
  };
  using Place = std::list<Entry>::iterator;

  Shared hit(Place place);
  void add_name(Place place, const std::string& name);
  void shrink_to(size_t bytes);

  mutable Mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::unordered_map<std::string, Place> places_;
  std::unordered_map<std::string, std::shared_future<Shared>> compiling_;
  size_t limit_ = default_limit;
  size_t bytes_ = 0;
};

}  // namespace cj
