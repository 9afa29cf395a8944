#include "runtime/tools/tune/search.h"

#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "runtime/tools/tune/neighbours.h"

namespace cj::tune {
namespace {

constexpr size_t heat_size = 12, leader_count = 3, donor_count = 8;
constexpr double estimates_share = 0.4, rematch_share = 0.2;  // of the time

using Schedules = std::vector<std::string>;
using Queue = std::deque<std::string>;

/// By their estimates, but the best of each algorithm first, since the model errs most between algorithms.
Queue by_promise(const std::vector<Candidate>& ranking) {
  constexpr double hopeless = 2.5;  // times the best estimate
  Queue firsts, others;
  for (std::set<std::string_view> variants; const Candidate& candidate : ranking) {
    const bool is_first = variants.insert(variant_name(candidate.schedule)).second;
    if (candidate.cycles <= (is_first ? 2 : 1) * hopeless * ranking.front().cycles)
      (is_first ? firsts : others).push_back(candidate.schedule);
  }
  firsts.insert(firsts.end(), others.begin(), others.end());
  return firsts;
}

class Search {
 public:
  Search(Meter& meter, const std::vector<Candidate>& ranking)
      : meter_(meter), ranking_(ranking), untuned_(ranking.front().schedule), seconds_(meter.seconds_left()) {}

  Finding run(const std::string& holder) {
    Queue estimated = by_promise(ranking_);
    admit(untuned_);
    if (!holder.empty() && admit(holder) && meter_.is_right(holder)) holder_ = holder;
    leaders_ = {holder_};
    if (holder_ != untuned_) leaders_.push_back(untuned_);
    const double end_of_estimates = (1 - estimates_share) * seconds_left();
    while (seconds_left() > 0) {
      Schedules entrants;
      if (seconds_left() < end_of_estimates) entrants = enter(near_leaders());
      if (entrants.empty()) entrants = enter_from(estimated);
      if (entrants.empty()) entrants = enter(near_leaders());
      if (entrants.empty()) break;
      hold_heat(entrants);
    }
    return decide();
  }

 private:
  /// For the search. A holder that is not the default needs a second rematch.
  double seconds_left() const {
    const double rematches = holder_ == untuned_ ? 1 : 2;
    return meter_.seconds_left() - std::max(rematch_share * seconds_, rematches * meter_.rematch_seconds());
  }

  Finding decide() {
    Outcome outcome{.challenger = {"", INFINITY}};
    leaders_.push_back(holder_);
    for (auto leader = leaders_.begin(); leader != leaders_.end() && std::isinf(outcome.challenger.seconds); ++leader) {
      if (meter_.is_right(*leader))
        outcome = rematch(meter_, holder_, *leader, holder_ == untuned_ ? 0 : meter_.seconds_left() / 2);
    }
    const std::string best = (outcome.is_won ? outcome.challenger : outcome.holder).schedule;
    if (holder_ != untuned_) {
      // A gain that was once proved needs no second proof, but it must still be one.
      outcome = rematch(meter_, untuned_, best.empty() ? untuned_ : best);
      outcome.is_won = outcome.challenger.seconds < outcome.holder.seconds;
    }
    return {outcome.is_won ? outcome.challenger : outcome.holder, outcome.holder, outcome.runs, candidates_};
  }

  bool admit(const std::string& schedule) {
    const bool is_new = tried_.insert(schedule).second && meter_.admit(schedule);
    candidates_ += is_new ? 1 : 0;
    return is_new;
  }

  Queue near_leaders() const {
    Queue queue;
    for (const std::string& leader : leaders_)
      std::ranges::move(neighbours(leader, std::span(ranking_).first(std::min(donor_count, ranking_.size()))),
                        std::back_inserter(queue));
    return queue;
  }

  Schedules enter(Queue queue) { return enter_from(queue); }
  /// Compiling and a first run may be most of the work, so they get half of what is left.
  Schedules enter_from(Queue& queue) {
    Schedules entrants;
    for (const double end = seconds_left() / 2; !queue.empty() && entrants.size() < heat_size; queue.pop_front()) {
      if (seconds_left() < (entrants.empty() ? 0 : end)) break;
      if (admit(queue.front())) entrants.push_back(queue.front());
    }
    return entrants;
  }

  /// Successive halving. All are timed in turns, so that they meet the same noise, and leaders stay to the last round.
  void hold_heat(Schedules entrants) {
    std::map<std::string, std::vector<double>> runs;
    const auto score = [&](const std::string& schedule) {
      const std::vector<double>& own = runs.at(schedule);
      return std::isinf(own.back()) ? INFINITY : quantile(own, 0.3);  // noise only ever adds time
    };
    Schedules field;
    for (const int passes : {1, 2, 4}) {
      field = leaders_;
      field.insert(field.end(), entrants.begin(), entrants.end());
      for (int pass = 0; pass < passes && (runs.empty() || seconds_left() > 0); ++pass) {
        for (const std::string& schedule : field) runs[schedule].push_back(meter_.seconds(schedule, Warmth::cold));
      }
      std::ranges::stable_sort(entrants, {}, score);
      entrants.resize(std::max((entrants.size() + 1) / 2, std::min(entrants.size(), leader_count)));
    }
    std::ranges::stable_sort(field, {}, score);
    leaders_.clear();
    for (const std::string& schedule : field) {
      if (leaders_.size() == leader_count || std::isinf(score(schedule))) break;
      if (!leaders_.empty() || meter_.is_right(schedule)) leaders_.push_back(schedule);
    }
    if (leaders_.empty()) leaders_ = {untuned_};
  }

  Meter& meter_;
  const std::vector<Candidate>& ranking_;
  std::string untuned_, holder_ = untuned_;
  double seconds_;
  Schedules leaders_;  // the fastest first, which has been checked
  std::set<std::string> tried_;
  std::int64_t candidates_ = 0;
};

}  // namespace

Finding search(Meter& meter, const std::vector<Candidate>& ranking, const std::string& holder) {
  return Search(meter, ranking).run(holder);
}

}  // namespace cj::tune
