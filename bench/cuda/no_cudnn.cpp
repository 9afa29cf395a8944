// Where the build finds no cuDNN, the race gives convjit's times alone.
#include "bench/cuda/cudnn.h"

namespace cj::bench {

std::vector<std::function<void()>> cudnn_ways(const Problem&, const Operands&, void*) { return {}; }
std::string cudnn_version() { return "no cuDNN"; }

}  // namespace cj::bench
