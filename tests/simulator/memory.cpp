#include "tests/simulator/memory.h"

#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>

namespace cj::simulator {
namespace {

constexpr std::byte not_a_number{0xff};

}  // namespace

GlobalMemory::GlobalMemory() {
  void* const pages = mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw Fault(CUDA_ERROR_OUT_OF_MEMORY, "cannot reserve addresses");
  next_ = begin_ = reinterpret_cast<std::uint64_t>(pages);
}

std::uint64_t GlobalMemory::allocate(size_t bytes) {
  constexpr std::uint64_t gap = 1 << 20, capacity = std::uint64_t{8} << 30;
  if (bytes == 0) throw Fault(CUDA_ERROR_INVALID_VALUE, "an allocation has no bytes");
  if (bytes > capacity || next_ + bytes + 2 * gap > begin_ + reserved_bytes)
    throw Fault(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  const std::uint64_t address = next_ + gap;
  allocations_[address].assign(bytes, not_a_number);
  next_ = (address + bytes + 255) / 256 * 256;
  return address;
}

void GlobalMemory::release(std::uint64_t address) {
  latest_bytes_ = 0;
  if (allocations_.erase(address) == 0) throw Fault(CUDA_ERROR_INVALID_VALUE, "this memory is not allocated");
}

void GlobalMemory::find(std::uint64_t address, size_t bytes) {
  const auto later = allocations_.upper_bound(address);
  const auto found = later == allocations_.begin() ? allocations_.end() : std::prev(later);
  if (found == allocations_.end() || address + bytes > found->first + found->second.size())
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access lies outside every allocation");
  latest_address_ = found->first;
  latest_bytes_ = found->second.size();
  latest_ = found->second.data();
}

const std::byte* GlobalMemory::read(std::uint64_t address, size_t bytes, std::uint32_t thread) {
  const auto page = writers_.find(address / page_bytes);
  for (size_t i = 0; page != writers_.end() && i < bytes; ++i) {
    if (const std::uint32_t writer = page->second[address % page_bytes + i]; writer != 0 && writer != thread + 1)
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a race in global memory: another thread wrote these bytes");
  }
  return locate(address, bytes);
}

std::byte* GlobalMemory::write(std::uint64_t address, size_t bytes, std::uint32_t thread) {
  read(address, bytes, thread);
  std::fill_n(&writers_[address / page_bytes][address % page_bytes], bytes, thread + 1);
  return locate(address, bytes);
}

SharedMemory::SharedMemory(size_t bytes, int grain_bytes)
    : bytes_(bytes),
      grain_bits_(grain_bytes / 2),
      readers_(bytes / grain_bytes + 1),
      writers_(readers_),
      holders_(bytes / 16 + 1) {}

void SharedMemory::clear() {
  std::ranges::fill(bytes_, not_a_number);
  std::ranges::fill(readers_, 0);
  std::ranges::fill(writers_, 0);
  std::ranges::fill(holders_, 0);
  held_.clear();
  mbarriers.clear();
  epoch_ = epoch_step;
}

size_t SharedMemory::offset_of(std::uint64_t address, size_t bytes) const {
  if (address < shared_base || address - shared_base + bytes > bytes_.size())
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access lies outside the shared memory");
  return address - shared_base;
}

void SharedMemory::report_race(std::uint64_t address, const char* verb) {
  throw Fault(CUDA_ERROR_LAUNCH_FAILED, std::string("a race: another thread ") + verb + " shared byte " +
                                            std::to_string(address - shared_base) + " with no barrier between");
}

const std::byte* SharedMemory::read(std::uint64_t address, size_t bytes, unsigned thread) {
  const size_t offset = offset_of(address, bytes);
  const std::uint32_t epoch = epoch_, visit = epoch + thread;
  for (size_t i = offset >> grain_bits_, last = (offset + bytes - 1) >> grain_bits_; i <= last; ++i) {
    if (writers_[i] >= epoch && writers_[i] != visit) report_race(address, "wrote");
    readers_[i] = readers_[i] >= epoch && readers_[i] != visit ? epoch + several : visit;
  }
  return &bytes_[offset];
}

std::byte* SharedMemory::write(std::uint64_t address, size_t bytes, unsigned thread) {
  const size_t offset = offset_of(address, bytes);
  const std::uint32_t visit = epoch_ + thread;
  for (size_t i = offset >> grain_bits_; i <= (offset + bytes - 1) >> grain_bits_; ++i) {
    if (writers_[i] >= epoch_ && writers_[i] != visit) report_race(address, "wrote");
    if (readers_[i] >= epoch_ && readers_[i] != visit) report_race(address, "read");
    if (holders_[(i << grain_bits_) / 16] > 0)
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a race: a warpgroup may still be reading these bytes");
    writers_[i] = visit;
  }
  return &bytes_[offset];
}

std::byte* SharedMemory::land(std::uint64_t address, size_t bytes) {
  const size_t offset = offset_of(address, bytes);
  std::fill_n(&writers_[offset >> grain_bits_], bytes >> grain_bits_, 0);
  return &bytes_[offset];
}

const std::byte* SharedMemory::hold(std::uint64_t address, size_t bytes, unsigned thread) {
  std::deque<Pieces>& commits = held_[thread];
  if (commits.empty()) commits.emplace_back();
  ++holders_[commits.back().emplace_back(offset_of(address, bytes) / 16)];
  return read(address, bytes, several);
}

void SharedMemory::release(unsigned thread, size_t spared) {
  for (std::deque<Pieces>& commits = held_[thread]; commits.size() > spared + 1; commits.pop_front()) {
    for (const size_t piece : commits.front()) --holders_[piece];
  }
}

}  // namespace cj::simulator
