// The cost model. A plan's work is a list of steps that follow one another. Within a step the core
// computes while memory delivers, and each of those sides has counts: of instructions, of lines from each level of
// cache, of tiles and of tasks. A `Machine` turns counts into cycles.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "compiler/target/target.h"
#include "templates/problem/layout.h"

namespace cj {

/// Counts become real numbers in the model, where they cannot overflow.
constexpr double real(int64_t count) { return static_cast<double>(count); }
inline double volume(const Extents& extents) {
  double elements = 1;
  for (const int64_t extent : extents) elements *= real(extent);
  return elements;
}

/// Variants decline larger boxes, so that their scratch and their arithmetic on sizes stay bounded.
inline constexpr double most_box_elements = 0x1p26;

enum class Price : std::uint8_t {
#define PRICE(name, general) name,
#include "templates/plan/prices.def"
#undef PRICE
  end
};

/// The description of a family of processors: a price for each thing that plans count.
struct Machine {
  std::array<double, static_cast<size_t>(Price::end)> prices{
#define PRICE(name, general) general,
#include "templates/plan/prices.def"
#undef PRICE
  };

  constexpr double operator[](Price price) const { return prices[static_cast<size_t>(price)]; }
};

inline constexpr Machine general_machine;
inline const Machine& machine_of(const Target& target) { return target.machine ? *target.machine : general_machine; }

struct Cost {
  using Sides = std::array<double, 3>;
  struct Step {
    const char* name;  // null in a step of a smaller plan
    Sides cycles{};
  };
  struct Count {
    double amount = 1;
    std::array<Price, 5> prices{};
    std::uint8_t side = 0;
    std::uint16_t step = 0;

    double cycles(const Machine& machine) const {
      double product = amount;
      for (const Price price : prices) product *= machine[price];
      return product;
    }
  };

  std::vector<Step> steps;
  std::vector<Count> counts;
  bool keeps_counts = true;  // ranking needs only the cycles

  /// No side hides another completely.
  static double overlapped(const Sides& sides);
  double cycles() const;
  void include(const Cost& part, double repeats);
};

/// Adds counts to one side of one step.
class Tally {
 public:
  /// Starts the cost again.
  Tally(Cost& cost, const Target& target);

  /// The first side of a new step.
  Tally step(const char* name) const;
  /// The next side of this one.
  Tally meanwhile() const;
  Tally times(double repeats) const;
  Tally times(Price factor) const;
  double operator[](Price price) const { return (*machine_)[price]; }
  const Target& target() const { return *target_; }

  void add(Price price, double amount = 1) const;
  void include(const Cost& part) const { cost_->include(part, unit_.amount); }

  /// Straight-line code whose data is in L1.
  void issue(double arithmetic, double loads, double stores = 0) const;
  /// One step of a register tile, in which each sum takes `chain` products one after another.
  void products(double products, double loads, double chain = 1) const;
  /// One step for each of the tiles that cover a matrix of `rows` by `vectors`.
  void contraction(int64_t rows, int64_t tile_rows, int64_t vectors, int64_t tile_vectors, bool is_light = false) const;

  /// Bringing `bytes` to the core, when `footprint` bytes have been touched since their last use.
  void fetch(double bytes, double footprint, Price l2_line = Price::l2_line) const;
  /// The same for consecutive lines.
  void stream(double bytes, double footprint) const { fetch(bytes, footprint, Price::streamed_line); }
  /// The same for a box of a tensor.
  void fetch(const Layout& layout, Extents box, int element_bytes, double footprint) const;
  /// For what is fetched in the unbroken runs of this box. The prefetcher needs some lines to find each.
  Tally in_runs(const Layout& layout, const Extents& box, int element_bytes) const;
  /// Working memory that outgrows L2. Other cores share the next cache, so little of this is hidden.
  void overflow(double bytes) const;
  /// One access in a loop over `count` places this far apart.
  void translate(int64_t count, int64_t stride_bytes) const;

 private:
  double miss_ratio(double footprint, double capacity) const;

  Cost* cost_;
  const Target* target_;
  const Machine* machine_;
  Cost::Count unit_;
};

Cost cost_of(const Target& target, const std::function<void(const Tally&)>& count);

/// A tile of so many sums and few steps is light: it runs beside the next, and waits for neither sums nor stores.
inline constexpr int64_t light_tile_sums = 8;
/// Whether a tile of so many steps has few enough. The effect has been measured only with 16 registers.
inline bool is_shallow(const Target& target, int64_t steps) { return steps <= 64 && target.vector_registers <= 16; }

/// The most rows of a register tile for which the sums, the vectors and one broadcast fit the registers.
int64_t max_tile_rows(const Target& target, int64_t vectors);
/// The rows and vectors of the register tile that covers such a matrix fastest, at the general prices.
std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t rows, int64_t vectors);

/// The bytes of the cache lines that a box of a tensor touches.
double touched_bytes(const Layout& layout, const Extents& box, int element_bytes);
/// The bytes in each of the box's unbroken runs of memory.
double run_bytes(const Layout& layout, const Extents& box, int element_bytes);
/// The share of L1 that is open to lines this far apart.
double usable_sets(const Target& target, int64_t stride_bytes);
inline double usable_lines(const Target& target, int64_t stride_bytes) {
  return usable_sets(target, stride_bytes) * real(target.l1_bytes / cache_line_bytes);
}

}  // namespace cj
