#pragma once

#include "runtime/tools/tune/worker.h"

namespace cj::test {

/// Lists `SCHEDULE HARM` pairs, for the workers that the test program starts. The harms are `crash`, `hang`,
/// `idle`, which is very fast and writes nothing, and `slow`.
inline constexpr const char* sabotage_variable = "CONVJIT_TEST_SABOTAGE";

std::shared_ptr<const Kernel> sabotaged(const Problem& problem, const Options& options);

}  // namespace cj::test
