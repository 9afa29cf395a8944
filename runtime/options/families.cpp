#include "runtime/options/families.h"

#include <initializer_list>
#include <utility>

#include "templates/plan/cost.h"

namespace cj {
namespace {

using enum Price;

struct Family {
  constexpr Family(std::string_view name, int vector_bytes, std::initializer_list<std::pair<Price, double>> fitted)
      : name(name), vector_bytes(vector_bytes) {
    for (const auto& [price, value] : fitted) machine.prices[static_cast<size_t>(price)] = value;
  }

  std::string_view name;
  int vector_bytes;
  Machine machine;
};

constexpr std::array families{
#include "runtime/options/fitted.def"
#include "runtime/options/fitted_gpus.def"
};

}  // namespace

Target priced(Target target, std::string_view name) {
  for (const Family& family : families) {
    if (family.name == name && family.vector_bytes == target.vector_bytes) target.machine = &family.machine;
  }
  return target;
}

}  // namespace cj
