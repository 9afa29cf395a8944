#include "runtime/cuda/lease.h"

namespace cj::cuda {

Lease::Lease(const Device& device, Needs needs) : terms_{{&device, std::move(needs)}} { collect({}); }

Lease::~Lease() { collect(std::move(terms_)); }

void Lease::collect(std::list<Terms> more) {
  static Mutex mutex;
  // Exit handlers may still release kernels.
  static auto* const left = new std::list<Terms>;
  static auto* const kept = new std::list<Terms>;
  std::list<Terms> ended;  // which are freed outside the lock
  const std::scoped_lock lock(mutex);
  std::list<Terms>& home = !more.empty() && more.front().is_forever ? *kept : *left;
  home.splice(home.end(), more);
  for (auto next = left->begin(); next != left->end();) {
    const auto one = next++;
    one->drop_reached_events();
    if (one->events.empty()) ended.splice(ended.end(), *left, one);
  }
}

void Lease::Terms::drop_reached_events() {
  if (events.empty()) return;
  aside_from_streams(*device, [&] {
    std::erase_if(events, [](const auto& entry) {
      return driver().event_query(entry.second) == 0 && driver().event_destroy(entry.second) == 0;
    });
  });
}

void Lease::extend(Driver::Handle stream) {
  constexpr unsigned without_timing = 2;
  const std::uint64_t id = id_of(stream);
  const std::scoped_lock lock(mutex_);
  Terms& terms = terms_.front();
  if (!terms.events.contains(id)) {
    terms.drop_reached_events();
    Driver::Handle event = nullptr;
    driver().check(driver().event_create(&event, without_timing), "make an event");
    terms.events[id] = event;
  }
  driver().check(driver().event_record(terms.events[id], stream), "record an event");
}

void Lease::extend_forever() {
  const std::scoped_lock lock(mutex_);
  terms_.front().is_forever = true;
}

}  // namespace cj::cuda
