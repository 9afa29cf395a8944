// The heights of a chain's strips that are worth a look, and what each should cost.
#pragma once

#include <map>

#include "templates/graph/lower/chain.h"

namespace cj::graph {

class ChainModel {
 public:
  ChainModel(const std::vector<Storage>& storages, const Target& target) : storages_(storages), target_(target) {}

  bool outgrows_l2(const Step& step) const { return bytes_of(step) > room(); }
  /// With the cycles that it saves over the whole steps. The height is 0 if none saves enough.
  std::pair<int64_t, double> best_height(const Chain& chain, std::span<const Step* const> whole);

 private:
  /// The bytes that can stay in the L2 of all threads.
  double room() const { return 0.7 * real(target_.l2_bytes) * real(target_.threads); }
  double bytes_of(const Place& place, bool with_gaps = false) const;
  double bytes_of(const Step& step) const;
  double working_bytes(const Chain& chain, int64_t height) const;
  std::vector<int64_t> heights_for(const Chain& chain) const;
  double cycles_of(const Chain& chain, int64_t height);
  double cycles_of(const Problem& problem);

  const std::vector<Storage>& storages_;
  const Target& target_;
  std::map<std::string, double> estimates_;  // by problem
};

}  // namespace cj::graph
