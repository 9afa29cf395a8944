#include "runtime/memory/workspace.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/memory/watch.h"
#include "templates/problem/fields.h"

namespace cj {
namespace {

constexpr std::array<std::string_view, 3> keys{"device", "limit", "check"};

bool lies_in(const void* memory, size_t bytes, const void* start, size_t size) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(start);
  return offset < size && bytes <= size - offset;
}

}  // namespace

Workspace::Workspace(std::string_view name, std::string_view options) : name_(printable(name)) {
  try {
    require_short(options, "the text of the options");
    const Fields fields(split_words(options), keys);
    if (const std::optional<Field> limit = fields.find("limit")) limit_ = limit->integer(0);
    checks_ = fields.flag("check");
    if (const std::optional<Field> device = fields.find("device"); device && device->integer(-1) >= 0)
      device_ = &cuda::Device::numbered(device->integer(0));
  } catch (const Error& error) {
    fail(error.fault(), "workspace '{}': {}", name_, error.what());
  }
}

void Workspace::add_block(size_t start, size_t end, size_t depth) {
  const auto release = [device = device_, is_watched = checks_](void* memory) {
    if (is_watched) watch::forget(memory);
    device ? cuda::release(*device, memory) : std::free(memory);
  };
  std::erase_if(blocks_, [&](const Block& block) { return block.start >= start; });
  try {
    const size_t bytes = end - start;
    void* const memory = device_ ? cuda::allocate(*device_, bytes) : std::aligned_alloc(cache_line_bytes, bytes);
    if (!memory) fail(Fault::out_of_memory, "cannot allocate {} bytes", bytes);
    ++allocations_;
    blocks_.push_back({{memory, release}, start, end, depth});
  } catch (const Error& error) {
    fail(error.fault(), "workspace '{}': {}", name_, error.what());
  }
}

Workspace::Block& Workspace::block_for(size_t start, size_t end, size_t depth) {
  const auto covers = [&](const Block& block) { return block.start <= start && end <= block.end; };
  if (const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), covers); found != blocks_.rend()) return *found;
  add_block(start, end, depth);
  return blocks_.back();
}

void* Workspace::allocate(size_t bytes) {
  if (scopes_.empty()) fail(Fault::invalid, "workspace '{}' has no open scope", name_);
  if (bytes == 0) return nullptr;
  const size_t lines = (bytes - 1) / cache_line_bytes + 1;
  if (lines > (limit_ - used_) / cache_line_bytes) {
    fail(Fault::out_of_memory, "workspace '{}' cannot give {} bytes{}: {} are in use, and its limit is {}", name_,
         bytes, bytes <= limit_ - used_ ? " rounded up to 64" : "", used_, limit_);
  }
  const size_t end = used_ + lines * cache_line_bytes;
  // A small tensor must not keep the large block of a scope that has ended.
  std::erase_if(blocks_, [&](const Block& block) { return block.depth > scopes_.size() || block.start > used_; });
  const Block& block = block_for(used_, end, scopes_.size());
  void* const memory = static_cast<std::byte*>(block.memory.get()) + (used_ - block.start);
  if (checks_) watch::add(memory, bytes, name_, device());
  used_ = end;
  scopes_.back().reached = std::max(scopes_.back().reached, end);
  peak_ = std::max(peak_, end);
  return memory;
}

Workspace::Scope Workspace::unwind() {
  const Scope scope = scopes_.back();
  scopes_.pop_back();
  used_ = scope.start;
  if (!scopes_.empty()) scopes_.back().reached = std::max(scopes_.back().reached, scope.reached);
  while (checks_ && !blocks_.empty() && blocks_.back().start >= used_) {
    const Block block = std::move(blocks_.back());
    blocks_.pop_back();
    quarantine(block);
  }
  return scope;
}

void Workspace::quarantine(const Block& block) {
  watch::retire(block.memory.get(), "whose scope has ended");
  if (!device_) std::memset(block.memory.get(), 0xff, block.bytes());  // NaNs, for readers other than kernels
  quarantine_.push_back(block);
  for (quarantined_ += block.bytes(); quarantined_ / 4 > peak_; quarantine_.pop_front())
    quarantined_ -= quarantine_.front().bytes();
}

void Workspace::leave() {
  if (scopes_.empty()) fail(Fault::invalid, "workspace '{}' has no open scope", name_);
  const Scope scope = unwind();
  if (checks_ || scope.reached == scope.start) return;
  Block& block = block_for(scope.start, scope.reached, scopes_.size() + 1);
  block.depth = std::min(block.depth, scopes_.size() + 1);
}

void Workspace::require_live(const void* memory, size_t bytes) const {
  if (bytes == 0) return;
  if (checks_) watch::check("the memory", memory, bytes, device());
  size_t live_end = used_;  // a block serves up to the start of the next
  for (size_t i = blocks_.size(); i-- > 0;) {
    const Block& block = blocks_[i];
    if (block.start >= live_end) continue;
    if (lies_in(memory, bytes, block.memory.get(), std::min(block.end, live_end) - block.start)) return;
    live_end = block.start;
  }
  const std::optional<std::string> owner = watch::owner_of(memory);
  fail(Fault::invalid, "the memory is not in an open scope of workspace '{}'{}", name_,
       owner ? fmt::format(", but in workspace '{}'", *owner) : "");
}

void* Workspace::move_to(Workspace& other, void* memory, size_t bytes, cuda::Driver::Handle stream, bool waits) {
  if (other.device_ != device_)
    fail(Fault::invalid, "the workspaces '{}' and '{}' are not on the same device", name_, other.name_);
  if (bytes == 0) return nullptr;
  require_live(memory, bytes);
  void* const copy = other.allocate(bytes);
  device_ ? cuda::enqueue_copy(*device_, copy, memory, bytes, stream, waits) : void(std::memcpy(copy, memory, bytes));
  if (checks_) watch::retire(memory, fmt::format("but has moved to '{}'", other.name_));
  return copy;
}

}  // namespace cj
