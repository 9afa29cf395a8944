#include <filesystem>

#include "bench/benchmarks.h"
#include "runtime/host/files.h"
#include "templates/operators.h"

namespace cj::bench {

std::vector<ListedProblem> workload(const std::string& name, const std::string& keys, int batch) {
  // A program that was built elsewhere runs from the root of a checkout.
  const std::string path = name.ends_with(".txt") ? name : "bench/workloads/" + name + ".txt";
  std::string text = read_file(std::filesystem::exists(path) ? path : SOURCE_DIR "/" + path);
  const std::string_view key = "input=";
  for (size_t at = text.find(key); batch > 0 && at != std::string::npos; at = text.find(key, at)) {
    at += key.size();
    text.replace(at, text.find('x', at) - at, std::to_string(batch));
  }
  return parse_problem_list(text, name, keys);
}

std::vector<ListedProblem> all_passes(const std::string& name, const std::string& keys, int batch) {
  std::vector<ListedProblem> problems;
  for (const ListedProblem& layer : workload(name, keys, batch)) {
    const std::string text =
        layer.problem->canonical() + (layer.problem->canonical().starts_with("max") ? " indices=compact" : "");
    for (const char* pass : text.starts_with("conv") ? std::vector{"forward", "backward_data", "backward_filter"}
                                                     : std::vector{"forward", "backward"})
      problems.push_back({layer.name + "/" + pass, parse_problem(text + " pass=" + pass), layer.count});
  }
  return problems;
}

}  // namespace cj::bench
