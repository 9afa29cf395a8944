#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "tests/simulator/ptx.h"

namespace cj::simulator {

/// Its allocations have addresses that fault when the host touches them. Any other address is the host's own.
class GlobalMemory {
 public:
  GlobalMemory();

  std::uint64_t allocate(size_t bytes);
  void release(std::uint64_t address);
  /// Throws unless the bytes lie within one allocation, or are the host's.
  std::byte* locate(std::uint64_t address, size_t bytes) {
    if (address - begin_ >= reserved_bytes && address >= 4096)
      return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    if (address - latest_address_ >= latest_bytes_ || address + bytes > latest_address_ + latest_bytes_)
      find(address, bytes);
    return latest_ + (address - latest_address_);
  }

  /// These two also throw if another thread of the launch has written any of the bytes, which lie within one page.
  const std::byte* read(std::uint64_t address, size_t bytes, std::uint32_t thread);
  std::byte* write(std::uint64_t address, size_t bytes, std::uint32_t thread);
  void start_launch() { writers_.clear(); }

 private:
  static constexpr std::uint64_t page_bytes = 4096, reserved_bytes = std::uint64_t{1} << 42;
  void find(std::uint64_t address, size_t bytes);

  std::uint64_t begin_, next_;
  std::map<std::uint64_t, std::vector<std::byte>> allocations_;
  std::uint64_t latest_address_ = 0, latest_bytes_ = 0;
  std::byte* latest_ = nullptr;
  std::unordered_map<std::uint64_t, std::array<std::uint32_t, page_bytes>>
      writers_;  // by page: a thread's number plus 1
};

struct Mbarrier {
  unsigned count, phase = 0, arrived = 0;
  std::int64_t missing_bytes = 0;
  std::vector<std::pair<std::uint64_t, std::vector<std::byte>>> copies;  // that have not landed
};

/// A block's shared memory. It throws if two threads touch the same bytes between barriers, and either writes.
class SharedMemory {
 public:
  /// Races are told apart to within 1, 2 or 4 bytes.
  SharedMemory(size_t bytes, int grain_bytes);

  /// For a new block: all is NaN.
  void clear();
  void pass_barrier() { epoch_ += epoch_step; }
  const std::byte* read(std::uint64_t address, size_t bytes, unsigned thread);
  std::byte* write(std::uint64_t address, size_t bytes, unsigned thread);
  /// A write that an mbarrier shows to all.
  std::byte* land(std::uint64_t address, size_t bytes);
  /// A read that goes on until its thread has committed it, and released all but the `spared` latest commits.
  const std::byte* hold(std::uint64_t address, size_t bytes, unsigned thread);
  void commit(unsigned thread) { held_[thread].emplace_back(); }
  void release(unsigned thread, size_t spared);

  std::map<std::uint64_t, Mbarrier> mbarriers;

 private:
  // A visit is the epoch plus a thread's number, or plus `several`.
  static constexpr std::uint32_t epoch_step = 2048, several = 1024;
  size_t offset_of(std::uint64_t address, size_t bytes) const;
  [[noreturn]] static void report_race(std::uint64_t address, const char* verb);

  std::vector<std::byte> bytes_;
  int grain_bits_;
  std::vector<std::uint32_t> readers_, writers_;
  std::uint32_t epoch_ = epoch_step;
  using Pieces = std::vector<size_t>;            // of 16 bytes
  std::map<unsigned, std::deque<Pieces>> held_;  // by thread and commit; the last is open
  std::vector<int> holders_;                     // by piece
};

}  // namespace cj::simulator
