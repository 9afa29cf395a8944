#include "templates/graph/lower/lifetimes.h"

#include <algorithm>
#include <numeric>

#include "compiler/support/integers.h"
#include "compiler/target/target.h"

namespace cj::graph {

// The largest go first, each to the lowest gap that holds it.
std::vector<int64_t> plan_offsets(const std::vector<Lifetime>& lifetimes) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });
  std::vector<int64_t> offsets(lifetimes.size());
  std::vector<std::pair<int64_t, Lifetime>> placed;  // by offset
  for (const size_t i : order) {
    const Lifetime& own = lifetimes[i];
    if (own.bytes == 0) break;
    int64_t& offset = offsets[i];
    for (const auto& [start, other] : placed) {
      if (start >= checked_add(offset, own.bytes)) break;
      if (other.first <= own.last && own.first <= other.last)
        offset = std::max(offset, round_up(start + other.bytes, cache_line_bytes));
    }
    placed.emplace(std::ranges::upper_bound(placed, offset, {}, &std::pair<int64_t, Lifetime>::first), offset, own);
  }
  return offsets;
}

}  // namespace cj::graph
