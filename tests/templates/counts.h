#pragma once

#include "templates/plan/plan.h"

namespace cj::test {

/// How much of what a plan counts has this price.
inline double amount_of(Price price, const Outline& plan) {
  double amount = 0;
  for (const Cost::Count& count : plan.cost.counts)
    amount += std::ranges::count(count.prices, price) > 0 ? count.amount : 0;
  return amount;
}

}  // namespace cj::test
