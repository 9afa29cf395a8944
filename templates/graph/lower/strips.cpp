#include "templates/graph/lower/strips.h"

#include <map>

#include "templates/graph/lower/chain_model.h"

namespace cj::graph {
namespace {

constexpr size_t longest_chain = 6;
constexpr int64_t most_given_strips = 1 << 16;

class Fuser {
 public:
  Fuser(Steps steps, const Target& target, std::optional<int64_t> height)
      : steps_(std::move(steps.steps)),
        out_{{}, std::move(steps.storages), std::move(steps.lengths)},
        model_(out_.storages, target),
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
      for (size_t length = 2; length <= std::min(longest_chain, running_.size() - first) && joins(first, length);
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
      length == 1 ? out_.steps.push_back(*running_[first]) : chain_of(first, length).write(height, out_);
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

  /// Whether the last of these steps reads the result of another, and one of the two outgrows L2.
  bool joins(size_t first, size_t length) const {
    const auto steps = std::span(running_).subspan(first, length);
    const Step& last = *steps.back();
    return std::ranges::any_of(steps.first(length - 1), [&](const Step* earlier) {
      return last.reads(earlier->places.back().storage) &&
             (given_height_ || model_.outgrows_l2(*earlier) || model_.outgrows_l2(last));
    });
  }

  Chain chain_of(size_t first, size_t length) const {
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
    const Chain chain = chain_of(first, length);
    if (given_height_) {
      const int64_t strips = chain.strips(*given_height_);
      if (strips > most_given_strips)
        fail(Fault::unsupported, "{} strips are more than the limit of {}", strips, most_given_strips);
      // Any saving will do that favours long chains.
      return {length, strips > 1 ? *given_height_ : 0, static_cast<double>(length * length)};
    }
    const auto [height, saving] = model_.best_height(chain, std::span(running_).subspan(first, length));
    return {length, height, saving};
  }

  std::vector<Step> steps_;
  Steps out_;
  ChainModel model_;
  const std::optional<int64_t> given_height_;
  std::vector<const Step*> running_;
  std::vector<size_t> uses_;  // by storage
};

}  // namespace

Steps fuse_on_strips(Steps steps, const Target& target, std::optional<int64_t> height) {
  return height == 0 ? std::move(steps) : Fuser(std::move(steps), target, height).fuse();
}

}  // namespace cj::graph
