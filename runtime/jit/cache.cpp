#include "runtime/jit/cache.h"

#include "runtime/jit/statistics.h"

namespace cj {

KernelCache::Shared KernelCache::hit(Place place) {
  statistics::count_hit(*place->kernel);
  entries_.splice(entries_.begin(), entries_, place);
  return place->kernel;
}

void KernelCache::add_name(Place place, const std::string& name) {
  constexpr size_t most_names = 8;
  if (place->names.size() == most_names || places_.contains(name)) return;
  place->names.push_back(name);
  places_.emplace(name, place);
  place->bytes += 2 * name.size();
  bytes_ += 2 * name.size();
}

void KernelCache::shrink_to(size_t bytes) {
  for (; bytes_ > bytes; entries_.pop_back()) {
    statistics::count_eviction(*entries_.back().kernel);
    for (const std::string& name : entries_.back().names) places_.erase(name);
    bytes_ -= entries_.back().bytes;
  }
}

KernelCache::Shared KernelCache::find(const std::string& spelling) {
  const std::scoped_lock lock(mutex_);
  const auto found = places_.find(spelling);
  return found == places_.end() ? nullptr : hit(found->second);
}

KernelCache::Shared KernelCache::find_or_compile(const std::string& key, const std::string& spelling,
                                                 const std::function<Shared()>& compile) {
  std::unique_lock lock(mutex_);
  for (auto other = compiling_.find(key); other != compiling_.end(); other = compiling_.find(key)) {
    const std::shared_future<Shared> result = other->second;
    lock.unlock();
    if (const Shared& kernel = result.get()) {
      statistics::count_hit(*kernel);
      return kernel;
    }
    lock.lock();
  }
  if (const auto found = places_.find(key); found != places_.end()) {
    const auto place = found->second;
    Shared kernel = hit(place);
    add_name(place, spelling);
    shrink_to(limit_);
    return kernel;
  }

  statistics::count_miss();
  std::promise<Shared> promise;
  compiling_.emplace(key, promise.get_future());
  Shared kernel;
  const auto publish = [&] {
    lock.lock();
    compiling_.erase(key);
    promise.set_value(kernel);
  };
  lock.unlock();
  try {
    kernel = compile();
  } catch (...) {
    publish();
    throw;
  }
  publish();
  entries_.push_front({kernel, {}, kernel->bytes()});
  bytes_ += kernel->bytes();
  add_name(entries_.begin(), key);
  add_name(entries_.begin(), spelling);
  shrink_to(limit_);
  return kernel;
}

void KernelCache::set_limit(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  shrink_to(bytes);
}

void KernelCache::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  places_.clear();
  bytes_ = 0;
}

size_t KernelCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace cj
