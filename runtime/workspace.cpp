#include "runtime/workspace.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/watch.h"
#include "templates/fields.h"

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
    const Fields fields(split_words(options), keys);
    if (const std::optional<Field> limit = fields.find("limit")) limit_ = limit->integer(0);
    checks_ = fields.flag("check");
    if (const std::optional<Field> device = fields.find("device"))
      device_ = &cuda::Device::numbered(device->integer(0));
  } catch (const Error& error) {
    fail(error.fault(), "workspace '{}': {}", name_, error.what());
  }
}

Workspace::Block Workspace::new_block(size_t bytes) {
  const auto release = [device = device_, is_watched = checks_](void* memory) {
    if (is_watched) watch::forget(memory);
    device ? cuda::release(*device, memory) : std::free(memory);
  };
  try {
    void* const memory = device_ ? cuda::allocate(*device_, bytes) : std::aligned_alloc(cache_line_bytes, bytes);
    if (!memory) fail(Fault::out_of_memory, "cannot allocate {} bytes", bytes);
    ++allocations_;
    return {{memory, release}, bytes};
  } catch (const Error& error) {
    fail(error.fault(), "workspace '{}': {}", name_, error.what());
  }
}

void Workspace::regrow(size_t bytes) {
  block_ = {};
  block_ = new_block(bytes);
}

void* Workspace::allocate(size_t bytes) {
  if (scopes_.empty()) fail(Fault::invalid, "workspace '{}' has no open scope", name_);
  if (bytes == 0) return nullptr;
  const size_t lines = (bytes - 1) / cache_line_bytes + 1;
  if (lines > (limit_ - used_) / cache_line_bytes) {
    fail(Fault::out_of_memory, "workspace '{}' cannot give {} bytes: {} are in use, and its limit is {}", name_, bytes,
         used_, limit_);
  }
  const size_t end = used_ + lines * cache_line_bytes;
  if (used_ == 0 && end > block_.bytes && !checks_) regrow(end);
  void* const memory = end <= block_.bytes ? static_cast<std::byte*>(block_.memory.get()) + used_
                                           : spills_.emplace_back(new_block(end - used_)).memory.get();
  if (checks_) watch::add(memory, bytes, name_, device());
  used_ = end;
  peak_ = std::max(peak_, end);
  return memory;
}

void Workspace::unwind() {
  const Scope scope = scopes_.back();
  scopes_.pop_back();
  used_ = scope.used;
  if (checks_ && quarantine_.empty()) quarantine_.emplace_back();
  for (; spills_.size() > scope.spills; spills_.pop_back()) {
    if (!checks_) continue;
    const Block& block = quarantine_.back().emplace_back(spills_.back());
    watch::retire(block.memory.get(), "whose scope has ended");
    if (!device_) std::memset(block.memory.get(), 0xff, block.bytes);  // NaNs, for readers other than kernels
  }
  if (!checks_ || !scopes_.empty()) return;
  constexpr size_t remembered_scopes = 4;
  if (quarantine_.size() > remembered_scopes) quarantine_.pop_front();
  quarantine_.emplace_back();
}

void Workspace::leave() {
  if (scopes_.empty()) fail(Fault::invalid, "workspace '{}' has no open scope", name_);
  unwind();
  if (scopes_.empty() && peak_ > block_.bytes && !checks_) regrow(peak_);
}

void Workspace::require_live(const void* memory, size_t bytes) const {
  if (checks_) watch::check("the memory", memory, bytes, device());
  const auto holds_it = [&](const Block& block) { return lies_in(memory, bytes, block.memory.get(), block.bytes); };
  if (holds_it({block_.memory, std::min(used_, block_.bytes)}) || std::ranges::any_of(spills_, holds_it)) return;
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
