#include "templates/graph/lower/strips.h"

#include <map>

#include "templates/graph/lower/run.h"

namespace cj::graph {
namespace {

constexpr size_t longest_run = 6;
constexpr int64_t most_strips = 1024;
constexpr double usable_l2 = 0.7;

class Fuser {
 public:
  Fuser(Steps steps, const Target& target, std::optional<int64_t> height)
      : steps_(std::move(steps.steps)),
        out_{{}, std::move(steps.storages), std::move(steps.lengths)},
        target_(target),
        given_height_(height),
        uses_(out_.storages.size()) {
    for (const Step& step : steps_) {
      if (step.phase == ir::Phase::run) running_.push_back(&step);
      for (const Place& place : step.places) ++uses_[place.storage];
    }
  }

  Steps fuse() && {
    // From the last step, the choice that saves most from there to the end.
    std::vector<Choice> best(running_.size() + 1);
    for (size_t first = running_.size(); first-- > 0;) {
      best[first] = {.saving = best[first + 1].saving};
      for (size_t length = 2; length <= std::min(longest_run, running_.size() - first) && joins(first, length);
           ++length) {
        Choice choice = choose(first, length);
        choice.saving += best[first + length].saving;
        if (choice.height > 0 && choice.saving > best[first].saving) best[first] = choice;
      }
    }
    auto next = steps_.begin();
    const auto add_preparations_before = [&](const Step* end) {
      for (; next != steps_.end() && &*next != end; ++next) {
        if (next->phase == ir::Phase::prepare) out_.steps.push_back(std::move(*next));
      }
    };
    for (size_t first = 0; first < running_.size(); first += best[first].length) {
      const auto& [length, height, saving] = best[first];
      add_preparations_before(running_[first + length - 1]);
      length == 1 ? out_.steps.push_back(*running_[first]) : run_of(first, length).write(height, out_);
    }
    add_preparations_before(nullptr);
    return std::move(out_);
  }

 private:
  struct Choice {
    size_t length = 1;
    int64_t height = 0;
    double saving = 0;  // cycles
  };

  double room() const { return usable_l2 * real(target_.l2_bytes) * real(target_.threads); }
  double bytes_of(const Place& place, bool with_gaps = false) const {
    const int each = place.storage == Run::row_totals ? 4 : ir::bytes_of(out_.storages[place.storage].scalar);
    return real(with_gaps ? place.view.span() : std::min(count_of(place.view.shape), place.view.span())) * each;
  }
  double bytes_of(const Step& step) const {
    double bytes = 0;
    for (const Place& place : step.places) bytes += bytes_of(place);
    return bytes;
  }

  /// Whether the last of these steps reads the result of another, and one of the two outgrows L2.
  bool joins(size_t first, size_t length) const {
    const auto steps = std::span(running_).subspan(first, length);
    const Step& last = *steps.back();
    return std::ranges::any_of(steps.first(length - 1), [&](const Step* earlier) {
      return std::ranges::count(last.places.begin(), last.places.end() - 1, earlier->places.back().storage,
                                &Place::storage) > 0 &&
             (given_height_ || std::max(bytes_of(*earlier), bytes_of(last)) > room());
    });
  }

  Run run_of(size_t first, size_t length) const {
    const auto steps = std::span(running_).subspan(first, length);
    std::map<size_t, size_t> uses;
    for (const Step* step : steps) {
      for (const Place& place : step->places) ++uses[place.storage];
    }
    return {steps, [this, uses](size_t storage) {
              return out_.storages[storage].kind == Storage::Kind::temporary && uses.at(storage) == uses_[storage];
            }};
  }

  Choice choose(size_t first, size_t length) {
    const Run run = run_of(first, length);
    if (given_height_) {
      const bool is_cut = 1 < run.strips(*given_height_) && run.strips(*given_height_) <= most_strips;
      return {length, is_cut ? *given_height_ : 0, real(static_cast<int64_t>(length * length))};
    }
    // Smaller gains are as often errors of the estimates. Threads also wait for each other after every part.
    const double least_gain = target_.threads == 1 ? 0.05 : 0.1;
    Choice best{length};
    for (const int64_t height : heights_for(run)) {
      double whole = 0;
      for (const Step* step : std::span(running_).subspan(first, length)) whole += cycles_of(*step->problem);
      const double saving = whole - cycles_of(run, height);
      if (saving > std::max(best.saving, least_gain * whole)) best = {length, height, saving};
    }
    return best;
  }

  /// Lower strips cost more, so only the highest that fits each of a few sizes of cache is worth an estimate.
  std::vector<int64_t> heights_for(const Run& run) const {
    const Rows& leader = run.leader();
    const std::array sizes{real(target_.l3_share_bytes) / 2, 2 * room(), room(), room() / 2};
    std::vector<int64_t> heights;
    double least = INFINITY;  // of the bytes so far
    for (int64_t strips = 2; strips <= std::min(leader.count(), most_strips) && least > sizes.back();
         strips += ceil_divide(strips, 4)) {
      const int64_t height = strips <= leader.images()
                                 ? ceil_divide(leader.images(), strips) * leader.height()
                                 : round_up(ceil_divide(leader.height(), ceil_divide(strips, leader.images())), 2);
      if (run.strips(height) == 1) continue;
      if (!is_in_step(run, height)) break;
      const double bytes = working_bytes(run, height);
      if (std::ranges::any_of(sizes, [&](double size) { return bytes <= size && size < least; }))
        heights.push_back(height);
      least = std::min(least, bytes);
    }
    return heights;
  }

  /// A step's part of one strip, which stands for all.
  static Step sample(const Run& run, const Rows& rows, int64_t height) {
    const int64_t size = std::max<int64_t>(run.rows_after(rows, height, 1), 1),
                  first = 2 * size < rows.height() ? size : 0;
    return rows.cut(first, first + size).front();
  }

  /// Whether all the steps go through the tensors between them from start to end, at one pace. If one took them in
  /// another order, the others would have to work far ahead, in parts of many sizes.
  static bool is_in_step(const Run& run, int64_t height) {
    std::map<size_t, int> uses;
    for (const Rows& rows : run.steps()) {
      for (const Place& place : rows.step().places) ++uses[place.storage];
    }
    return std::ranges::all_of(run.steps(), [&](const Rows& rows) {
      const auto is_a_band = [&](const Place& part, const Place& whole) {
        const auto density = [](const View& view) { return real(count_of(view.shape)) / real(view.span()); };
        return uses[whole.storage] == 1 || !run.writes(whole.storage) ||
               (part.view.shape != whole.view.shape && density(part.view) > 0.9 * density(whole.view));
      };
      return (rows.images() == run.leader().images() || rows.count() % run.leader().count() == 0) &&
             std::ranges::equal(sample(run, rows, height).places, rows.step().places, is_a_band);
    });
  }

  double working_bytes(const Run& run, int64_t height) const {
    std::map<size_t, double> bytes;  // by storage
    for (const Rows& rows : run.steps()) {
      for (const Place& place : sample(run, rows, height).places)
        bytes[place.storage] = std::max(bytes[place.storage], bytes_of(place, run.is_buffered(place.storage)));
    }
    double all = 0;
    for (const auto& [storage, own] : bytes) all += own;
    return all;
  }

  /// A part's estimate knows only of its own bytes. But the tensors that the run meets first come from where they did,
  /// and the others have to outlast the whole strip.
  double cycles_of(const Run& run, int64_t height) {
    const double threads = real(target_.threads);
    // Not a thread's share of them, since each step may share out the rows in another way.
    const double strip_bytes = working_bytes(run, height);
    std::map<size_t, double> written;  // by storage, in one strip
    double all = 0;
    for (const Rows& rows : run.steps()) {
      const Step& step = rows.step();
      const Step part = sample(run, rows, height).described();
      const double parts =
          real(count_of(step.places.back().view.shape)) / real(count_of(part.places.back().view.shape));
      all +=
          cost_of(target_, [&](const Tally& tally) {
            tally.add(Price::cycle, std::ceil(parts - 0.1) * cycles_of(*part.problem));
            for (size_t i = 0; i < step.places.size(); ++i) {
              const size_t storage = step.places[i].storage;
              const bool is_far = written.try_emplace(storage).second && rows.cuts(i) && !run.is_buffered(storage);
              const double bytes = parts * bytes_of(part.places[i]) / threads;
              tally.meanwhile().fetch(bytes, is_far ? bytes_of(step) / threads : strip_bytes);
              tally.meanwhile().times(-1).fetch(bytes, std::min(bytes_of(part), bytes_of(step)) / threads);
            }
            if (const Place& x = part.places.front(); run.is_buffered(x.storage))
              tally.step("slide").times(2 * parts).stream(std::max(bytes_of(x) - written[x.storage], 0.0), strip_bytes);
          }).cycles();
      written[step.places.back().storage] += bytes_of(part.places.back());
    }
    return all;
  }

  double cycles_of(const Problem& problem) {
    const auto [known, is_new] = estimates_.try_emplace(problem.canonical());
    if (is_new) known->second = problem.candidates(target_, 1).front().cycles;
    return known->second;
  }

  std::vector<Step> steps_;
  Steps out_;
  const Target& target_;
  const std::optional<int64_t> given_height_;
  std::vector<const Step*> running_;
  std::vector<size_t> uses_;  // by storage
  std::map<std::string, double> estimates_;
};

}  // namespace

Steps fuse_on_strips(Steps steps, const Target& target, std::optional<int64_t> height) {
  return height == 0 ? std::move(steps) : Fuser(std::move(steps), target, height).fuse();
}

}  // namespace cj::graph
