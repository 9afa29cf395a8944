#include "runtime/jit/packings.h"

#include <cmath>

namespace cj {

Packings::Choice Packings::nearest(const Options& options, double size) const {
  constexpr double least_ratio = 4;  // between the sizes of two packings
  const std::string key = options.canonical();
  const std::scoped_lock lock(mutex_);
  Choice choice;
  for (double least = INFINITY; const Packing& known : all_) {
    const double ratio = std::max(size / known.size, known.size / size);
    if (known.options == key && ratio < least) choice = {known.forms, (least = ratio) < least_ratio};
  }
  return choice;
}

void Packings::add(const Options& options, double size, std::vector<FilterForm> forms) {
  const std::scoped_lock lock(mutex_);
  if (!forms.empty()) all_.push_back({options.canonical(), size, std::move(forms)});
}

}  // namespace cj
