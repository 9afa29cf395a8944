#pragma once

#include <string>

namespace cj::tune {

enum class Warmth {
  cold,  // as in a network, which has run its other layers since
  warm,  // straight after a run
};

/// What a search can ask about the schedules of one problem.
class Meter {
 public:
  virtual ~Meter() = default;

  /// False if it does not build, or if an earlier one gave the same program.
  virtual bool admit(const std::string& schedule) = 0;
  virtual bool is_right(const std::string& schedule) = 0;
  /// Of one run. Infinite if it crashes or hangs.
  virtual double seconds(const std::string& schedule, Warmth warmth) = 0;
  /// Takes other memory, since the place of its pages can favour a schedule.
  virtual void move() = 0;

  virtual double seconds_left() const = 0;
  /// What the shortest rematch would take.
  virtual double rematch_seconds() const = 0;
};

}  // namespace cj::tune
