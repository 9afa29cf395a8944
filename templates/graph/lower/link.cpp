#include "templates/graph/lower/link.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "templates/graph/lower/lifetimes.h"
#include "templates/graph/lower/steps.h"

namespace cj::graph {
namespace {

using ir::Phase;

class Linker {
 public:
  Linker(const Graph& graph, size_t inputs, const Steps& steps, std::span<const Needs> needs)
      : graph_(graph),
        steps_(steps.steps),
        storages_(steps.storages),
        needs_(needs),
        first_output_(static_cast<int>(inputs)),
        packed_(first_output_ + static_cast<int>(graph.outputs.size())),
        uses_(storages_.size()),
        homes_(storages_.size()),
        own_scratch_(steps_.size()),
        packers_(steps_.size()) {}

  Linked link() && {
    find_uses();
    find_packers();
    for (size_t i = 0; i < storages_.size(); ++i) {
      if (uses_[i].is_used) homes_[i] = lasting_home(i);
    }
    // The phases never run at the same time, so each has all of the scratch.
    for (const Phase phase : {Phase::prepare, Phase::run}) plan_scratch(phase);
    for (size_t i = 0; i < steps_.size(); ++i) add_calls(i);
    return std::move(result_);
  }

 private:
  struct Use {
    bool is_used = false, is_read_in_run = false;
    size_t first = 0, last = 0;  // steps
  };

  int scratch() const { return packed_ + 1; }
  int pool() const { return packed_ + 2; }
  static Phase phase_of(const Step& step, size_t argument) {
    return step.problem->arguments()[argument].role == Role::constant ? Phase::prepare : step.phase;
  }

  void find_uses() {
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (size_t argument = 0; const Place& place : steps_[i].places) {
        Use& use = uses_[place.storage];
        use = {true, use.is_read_in_run || phase_of(steps_[i], argument) == Phase::run, use.is_used ? use.first : i, i};
        ++argument;
      }
    }
  }

  Home take_packed(int64_t bytes) {
    return {packed_, std::exchange(result_.packed, round_up(checked_add(result_.packed, bytes), cache_line_bytes))};
  }

  /// Scratch comes later.
  Home lasting_home(size_t number) {
    const Storage& storage = storages_[number];
    if (storage.kind == Storage::Kind::input) return {static_cast<int>(storage.number)};
    if (storage.kind == Storage::Kind::output) return {first_output_ + static_cast<int>(storage.number)};
    if (storage.kind == Storage::Kind::temporary)
      return storage.phase == Phase::prepare && uses_[number].is_read_in_run ? take_packed(storage.bytes())
                                                                             : Home{scratch()};
    const Array& array = graph_[static_cast<Id>(storage.number)].as<Literal>()->array;
    if (!is_pooled(graph_, storage)) {
      result_.literals.push_back(array);
      return {pool() + static_cast<int>(result_.literals.size())};
    }
    const int64_t start = round_up(std::ssize(result_.pool), cache_line_bytes);
    result_.pool.resize(start);
    result_.pool += array.bytes();
    return {pool(), start};
  }

  /// An input that ends with this step, and lies as the result does.
  std::optional<size_t> overwritten_by(size_t number) const {
    const Step& step = steps_[number];
    const Place& result = step.places.back();
    const Storage& own = storages_[result.storage];
    if (uses_[result.storage].first != number || own.elements != count_of(result.view.shape)) return std::nullopt;
    for (const Place& input : std::span(step.places).last(step.overwritable + 1).first(step.overwritable)) {
      const Storage& other = storages_[input.storage];
      if (homes_[input.storage].argument == scratch() && uses_[input.storage].last == number &&
          input.view == result.view && other.elements == own.elements && other.scalar == own.scalar &&
          other.phase == own.phase && std::ranges::count(step.places, input.storage, &Place::storage) == 1)
        return input.storage;
    }
    return std::nullopt;
  }

  void find_packers() {
    std::map<std::pair<Id, std::uint64_t>, size_t> first;  // by node and form
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].packs()) packers_[i] = first.try_emplace({steps_[i].node, needs_[i].form}, i).first->second;
    }
  }

  void plan_scratch(Phase phase) {
    std::vector<Lifetime> lifetimes;
    std::vector<std::pair<int64_t*, size_t>> takers;  // an offset, and the lifetime that it comes from
    std::vector<size_t> lifetime_of(storages_.size());
    size_t own = 0;  // the lifetime of the latest step's scratch
    bool may_share = false;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const bool packs = phase == Phase::prepare && packers_[i] == i;
      if (phase != steps_[i].phase && !packs) continue;
      const size_t result = steps_[i].places.back().storage;
      // Steps that meet the same tensors, as strips do, have the same scratch.
      if (!may_share || uses_[result].first == i) {
        own = lifetimes.size();
        lifetimes.push_back({0, i});
      }
      lifetimes[own] = {std::max(lifetimes[own].bytes, needs_[i].scratch), lifetimes[own].first, i};
      takers.emplace_back(&own_scratch_[i].at(static_cast<int>(phase)), own);
      may_share = phase == Phase::run && std::ranges::none_of(steps_[i].places, [&](const Place& place) {
                    return uses_[place.storage].last == i;
                  });
      if (steps_[i].phase != phase || homes_[result].argument != scratch() || uses_[result].first != i) continue;
      const std::optional<size_t> earlier = overwritten_by(i);
      lifetime_of[result] = earlier ? lifetime_of[*earlier] : lifetimes.size();
      if (!earlier) lifetimes.push_back({storages_[result].bytes(), i});
      lifetimes[lifetime_of[result]].last = uses_[result].last;
      takers.emplace_back(&homes_[result].byte_offset, lifetime_of[result]);
    }
    const std::vector<int64_t> offsets = plan_offsets(lifetimes);
    for (const auto& [offset, lifetime] : takers) {
      *offset = offsets[lifetime];
      result_.scratch = std::max(result_.scratch, round_up(*offset + lifetimes[lifetime].bytes, cache_line_bytes));
    }
  }

  /// What tells its packed bytes from those of another shape.
  std::string recipe_of(const Step& step, const std::vector<Home>& homes) {
    std::string recipe = step.phase == Phase::prepare ? step.problem->canonical() : "";
    for (size_t i = 0; i < step.places.size(); ++i) {
      const Storage& storage = storages_[step.places[i].storage];
      const View& view = step.places[i].view;
      if (phase_of(step, i) == Phase::run) continue;
      recipe += fmt::format(" {} by {} at {} of ", spell(view.shape), spell(view.strides), view.offset);
      if (homes[i].argument == pool()) {
        const std::string_view bytes = graph_[static_cast<Id>(storage.number)].as<Literal>()->array.bytes();
        recipe += std::to_string(std::hash<std::string_view>()(bytes));
      } else if (homes[i].argument > pool()) {
        recipe += graph_[static_cast<Id>(storage.number)].as<Literal>()->name;
      } else if (homes[i].argument == scratch()) {
        recipe += fmt::format("temporary {}",
                              temporaries_.try_emplace(step.places[i].storage, temporaries_.size()).first->second);
      } else {
        recipe += fmt::format("{} at {}", homes[i].argument, homes[i].byte_offset);
      }
    }
    return recipe;
  }

  void add_calls(size_t number) {
    const Step& step = steps_[number];
    std::vector<Home> homes;
    homes.reserve(step.problem->arguments().size());
    for (const auto& [storage, view] : step.places)
      homes.push_back({homes_[storage].argument,
                       homes_[storage].byte_offset + view.offset * ir::bytes_of(storages_[storage].scalar)});
    const std::optional<size_t> packer = packers_[number];
    if (packer == number) filters_[number] = take_packed(needs_[number].packed);
    const std::string recipe = packer.value_or(number) == number ? recipe_of(step, homes) : "";
    if (packer) homes.push_back(filters_.at(*packer));
    if (!recipe.empty())
      result_.recipe += fmt::format("{} as {} to {}; ", recipe, packer ? needs_[number].form : 0,
                                    homes.back().argument == packed_ ? homes.back().byte_offset : 0);
    // A filter is packed and used at different times, and so each has its own scratch.
    homes.push_back({scratch()});
    for (const Phase phase : {Phase::prepare, Phase::run}) {
      const Phase as = std::min(phase, step.phase);
      homes.back().byte_offset = own_scratch_[number].at(static_cast<int>(as));
      if (phase == Phase::prepare && packer != number) continue;
      // A run is not given the large literals, so nothing may look for their addresses.
      std::vector<Home>& given = result_.calls.emplace_back(number, phase, as, homes).homes;
      for (size_t i = 0; i < given.size(); ++i)
        given[i] = step.problem->arguments()[i].serves(phase) ? given[i] : Home{};
    }
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  const std::vector<Storage>& storages_;
  std::span<const Needs> needs_;
  const int first_output_, packed_;  // arguments
  std::vector<Use> uses_;            // by storage
  std::vector<Home> homes_;
  std::vector<std::array<int64_t, 2>> own_scratch_;  // by step and phase
  std::map<size_t, size_t> temporaries_;             // their numbers in the recipe, by storage
  std::vector<std::optional<size_t>> packers_;       // for each step, the one that packs its filter
  std::map<size_t, Home> filters_;                   // by packer
  Linked result_;
};

}  // namespace

Linked link(const Graph& graph, size_t inputs, const Steps& steps, std::span<const Needs> needs) {
  return Linker(graph, inputs, steps, needs).link();
}

}  // namespace cj::graph
