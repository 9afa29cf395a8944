// A timing is sound only if the threads had their processors to themselves. Linux counts how long each has waited.
#pragma once

#include <map>
#include <string>

namespace cj::tune {

class WaitingTime {
 public:
  /// The longest that a thread of this process has been ready, but kept from running, since this object was made.
  double seconds() const;

 private:
  using ByThread = std::map<std::string, double>;
  static ByThread so_far();

  ByThread start_ = so_far();
};

}  // namespace cj::tune
