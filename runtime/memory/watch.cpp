#include "runtime/memory/watch.h"

#include <atomic>
#include <map>

#include "compiler/support/error.h"
#include "runtime/host/fork.h"

namespace cj::watch {
namespace {

struct Watched {
  size_t bytes;
  std::string workspace;
  int device;
  std::string retirement;
};

Mutex mutex;
std::atomic<bool> has_any;

std::map<std::uintptr_t, Watched>& watched() {
  static auto* const all = new std::map<std::uintptr_t, Watched>;  // exit handlers may still run kernels
  return *all;
}

/// With the bytes from there to its end.
std::pair<Watched*, size_t> holder_of(const void* memory) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const auto next = watched().upper_bound(address);
  if (next == watched().begin()) return {};
  auto& [start, holder] = *std::prev(next);
  if (address - start >= holder.bytes) return {};
  return {&holder, holder.bytes - (address - start)};
}

std::string place(int device) { return device < 0 ? "the host" : fmt::format("GPU {}", device); }

}  // namespace

bool is_active() { return has_any.load(std::memory_order_relaxed); }

void add(const void* memory, size_t bytes, const std::string& workspace, int device) {
  const std::scoped_lock lock(mutex);
  watched().insert({reinterpret_cast<std::uintptr_t>(memory), {bytes, workspace, device}});
  has_any = true;
}

void retire(const void* memory, const std::string& cause) {
  const std::scoped_lock lock(mutex);
  if (Watched* holder = holder_of(memory).first; holder && holder->retirement.empty()) holder->retirement = cause;
}

void forget(const void* memory) noexcept {
  const std::scoped_lock lock(mutex);
  watched().erase(reinterpret_cast<std::uintptr_t>(memory));
  has_any = !watched().empty();
}

std::optional<std::string> owner_of(const void* memory) {
  const std::scoped_lock lock(mutex);
  const Watched* holder = holder_of(memory).first;
  return holder ? std::optional(holder->workspace) : std::nullopt;
}

void check(std::string_view subject, const void* memory, size_t bytes, int device) {
  const std::scoped_lock lock(mutex);
  const auto [holder, room] = holder_of(memory);
  if (!holder) return;
  const std::string fault = !holder->retirement.empty() ? holder->retirement
                            : holder->device != device
                                ? fmt::format("which is on {} and not on {}", place(holder->device), place(device))
                            : room < bytes ? fmt::format("where it has {} bytes of the {} that it needs", room, bytes)
                                           : "";
  if (!fault.empty()) fail(Fault::invalid, "{} is from workspace '{}', {}", subject, holder->workspace, fault);
}

}  // namespace cj::watch
