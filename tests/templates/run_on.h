#pragma once

#include "runtime/jit/specializer.h"
#include "runtime/tools/measure/trial.h"
#include "templates/operators.h"

namespace cj::test {

/// All the tensors after a run. Those that are not given start random.
inline measure::Arrays run_on(const std::string& problem, const measure::Arrays& given,
                              const std::string& options = "") {
  const std::shared_ptr<const Kernel> kernel = specialize(*parse_problem(problem), parse_options(options));
  measure::Arrays tensors = measure::random_tensors(kernel->arguments, 1);
  for (auto& [name, array] : tensors) {
    if (!given.contains(name)) continue;
    if (given.at(name).size() != array.size()) fail(Fault::internal, "the test's {} has the wrong size", name);
    array = given.at(name);
  }
  const measure::Trial trial(kernel, tensors);
  trial.run();
  return trial.read_all();
}

}  // namespace cj::test
