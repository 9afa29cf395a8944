#pragma once

#include <string>

#include "runtime/tools/lists/problem_list.h"

namespace cj::bench {

/// One of the lists in bench/workloads, or a path that ends in .txt, with `keys`, and with another batch unless that is
/// 0.
std::vector<ListedProblem> workload(const std::string& name, const std::string& keys, int batch = 0);

/// The same with every pass of each layer. Max pooling has compact indices.
std::vector<ListedProblem> all_passes(const std::string& name, const std::string& keys, int batch = 0);

/// `options` say how to compile, apart from the number of threads.
void register_ceilings(const std::string& options);
void register_compiling(const std::string& options);
void register_growth(const std::string& options);
void register_half_types(const std::string& options);
void register_networks(const std::string& options);
void register_shares(const std::string& options);
void register_sparse(const std::string& options);
void register_tuned(const std::string& options);
void register_unusual_data(const std::string& options);

}  // namespace cj::bench
