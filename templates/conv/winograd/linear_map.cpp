#include "templates/conv/winograd/linear_map.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace cj::conv {

int LinearMap::add(Step terms) {
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  // A sum that starts with a coefficient of 1 needs no multiplication of its own.
  std::ranges::stable_partition(terms, [](const Term& term) { return term.coefficient == 1; });
  steps.push_back(std::move(terms));
  return inputs + static_cast<int>(steps.size()) - 1;
}

int64_t LinearMap::operations() const {
  int64_t count = 0;
  for (const Step& step : steps) count += std::ssize(step) - (step[0].coefficient == 1 ? 1 : 0);
  return count;
}

std::vector<std::vector<double>> LinearMap::matrix() const {
  std::vector<std::vector<double>> slots(inputs + steps.size(), std::vector<double>(inputs)), rows;
  for (int i = 0; i < inputs; ++i) slots[i][i] = 1;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const auto& [slot, coefficient] : steps[i]) {
      for (int input = 0; input < inputs; ++input) slots[inputs + i][input] += coefficient * slots[slot][input];
    }
  }
  rows.reserve(outputs.size());
  for (const int slot : outputs) rows.push_back(slots[slot]);
  return rows;
}

int LinearMap::most_alive() const {
  std::vector<int> first(inputs + steps.size(), INT_MAX), last(first.size(), -1);
  for (int i = 0; i < std::ssize(steps); ++i) {
    first[inputs + i] = last[inputs + i] = i;
    for (const Term& term : steps[i]) {
      first[term.slot] = std::min(first[term.slot], i);
      last[term.slot] = i;
    }
  }
  int most = 0;
  for (int i = 0; i < std::ssize(steps); ++i) {
    int alive = 0;
    for (size_t slot = 0; slot < first.size(); ++slot) alive += first[slot] <= i && i <= last[slot] ? 1 : 0;
    most = std::max(most, alive);
  }
  return most;
}

LinearMap LinearMap::transposed() const {
  // Each slot becomes the sum of those that read it.
  std::vector<Step> readers(inputs + steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Term& term : steps[i]) readers[term.slot].push_back({inputs + static_cast<int>(i), term.coefficient});
  }
  LinearMap result{.inputs = static_cast<int>(outputs.size())};
  std::vector<int> places(readers.size(), -1);
  const std::function<int(int)> place_of = [&](int slot) {
    if (places[slot] >= 0) return places[slot];
    Step sum;
    for (const Term& reader : readers[slot]) sum.push_back({place_of(reader.slot), reader.coefficient});
    for (int i = 0; i < result.inputs; ++i) {
      if (outputs[i] == slot) sum.push_back({i, 1});
    }
    const bool is_copy = slot >= inputs && sum.size() == 1 && sum[0].coefficient == 1;
    return places[slot] = is_copy ? sum[0].slot : result.add(sum);
  };
  for (int slot = 0; slot < inputs; ++slot) result.outputs.push_back(place_of(slot));
  return result;
}

Transform::Transform(ir::Builder& builder, const Target& target, ir::Type type, const LinearMap& down,
                     const LinearMap& across, ir::Address half_way)
    : builder_(builder), type_(type), down_(down), across_(across), half_way_(std::move(half_way)) {
  constexpr int temporaries = 3;
  const int spare_registers = target.vector_registers - std::max(down.most_alive(), across.most_alive()) - temporaries;
  for (const LinearMap* map : {&down, &across}) {
    for (const LinearMap::Step& step : map->steps) {
      for (const auto& [slot, number] : step) {
        if (std::abs(number) != 1) coefficients_[number] = {};
      }
    }
  }
  if (std::ssize(coefficients_) > spare_registers) coefficients_.clear();
  for (auto& [number, value] : coefficients_) value = builder.constant(type, number);
}

ir::Value Transform::coefficient(double number) const {
  const auto held = coefficients_.find(number);
  return held != coefficients_.end() ? held->second : builder_.constant(type_, number);
}

ir::Value Transform::sum(const LinearMap::Step& step, const std::vector<ir::Value>& slots) const {
  ir::Value total = slots[step[0].slot];
  if (step[0].coefficient != 1) total = total * coefficient(step[0].coefficient);
  for (const auto& [slot, number] : std::span(step).subspan(1)) {
    const ir::Value term = slots[slot];
    total = number == 1 ? total + term : number == -1 ? total - term : multiply_add(term, coefficient(number), total);
  }
  return total;
}

void Transform::apply(const LinearMap& map, const std::function<ir::Value(int)>& input,
                      const std::function<void(int, ir::Value)>& output) const {
  std::vector<ir::Value> slots(map.inputs);
  int finished = 0;
  for (const LinearMap::Step& step : map.steps) {
    for (const LinearMap::Term& term : step) {
      if (!slots[term.slot].builder) slots[term.slot] = input(term.slot);
    }
    slots.push_back(sum(step, slots));
    if (finished < std::ssize(map.outputs) && map.outputs[finished] == std::ssize(slots) - 1)
      output(finished++, slots.back());
  }
}

void Transform::operator()(const Source& source, const Destination& destination) const {
  const auto at = [&](const ir::Index& row, const ir::Index& column) {
    return half_way_ + (row * across_.inputs + column) * type_.lanes;
  };
  builder_.loop(across_.inputs, [&](const ir::Index& column) {
    apply(
        down_, [&](int row) { return source(row, column); },
        [&](int row, ir::Value value) { builder_.store(value, at(row, column)); });
  });
  builder_.loop(std::ssize(down_.outputs), [&](const ir::Index& row) {
    apply(
        across_, [&](int column) { return builder_.load(type_, at(row, column)); },
        [&](int column, ir::Value value) { destination(row, column, value); });
  });
}

}  // namespace cj::conv
