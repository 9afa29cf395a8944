#pragma once

#include <cstdint>
#include <vector>

namespace cj::graph {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  std::int64_t bytes;
  std::size_t first, last;
};

/// Offsets at cache lines, such that those in use at the same time lie apart.
std::vector<std::int64_t> plan_offsets(const std::vector<Lifetime>& lifetimes);

}  // namespace cj::graph
