// Times each pass of some lists on a GPU, beside cuDNN and beside a copy of as many bytes. It works through groups of
// layers, the most wanted first, so that whatever time it gets gives results.
#include "bench/benchmarks.h"
#include "bench/cuda/bench.h"
#include "bench/cuda/cudnn.h"
#include "runtime/tools/measure/timing.h"

namespace cj::bench {
namespace {

struct Group {
  std::string list, name, keys;
  int batch;

  std::vector<ListedProblem> problems() const {
    std::vector<ListedProblem> all = all_passes(list, "", batch);
    SharedKeys shared(keys);
    for (ListedProblem& listed : all) listed.problem = shared.parse(listed.problem->canonical());
    return all;
  }
};

std::vector<Group> groups_of(const std::vector<std::string>& lists) {
  std::vector<Group> groups;
  for (const auto& [layout, layout_keys] :
       {std::pair{"NHWC", "layout=nhwc w.layout=ohwi dw.layout=ohwi"}, {"NCHW", ""}}) {
    for (const int batch : {32, 1}) {
      for (const std::string& list : lists) {
        for (const auto& [type, key] : {std::pair{"f16", "type=f16"}, {"f32", "type=f32"}, {"TF32", "math=tf32"}}) {
          if (list == "pooling" && *key == 'm') continue;
          groups.push_back({list, fmt::format("{} {} {} {}", list, layout, batch, type),
                            fmt::format("{} {}", key, layout_keys), batch});
        }
      }
    }
  }
  return groups;
}

std::pair<std::function<void()>, double> fastest(const Bench& bench, const std::vector<std::function<void()>>& ways) {
  std::pair<std::function<void()>, double> best{nullptr, INFINITY};
  for (const std::function<void()>& way : ways) {
    if (const double seconds = bench.seconds_of(way, best.second); seconds < best.second) best = {way, seconds};
  }
  return best;
}

void race(const Bench& bench, const Order& order, Json& row) {
  const std::shared_ptr<const Kernel> kernel = order.compile();
  const Operands operands(*order.problem, bench.device);
  row["schedule"] = kernel->schedule;
  row["seconds"] = bench.seconds_of(operands.bind(kernel, bench.stream()));

  size_t bytes = 0;
  for (const Argument& argument : kernel->arguments) bytes += argument.is_tensor() ? argument.bytes() / 2 : 0;
  const std::shared_ptr<void> from = cuda::owned_memory(bench.device, bytes),
                              to = cuda::owned_memory(bench.device, bytes);
  row["copy_seconds"] =
      bench.seconds_of([&] { cuda::enqueue_copy(bench.device, to.get(), from.get(), bytes, bench.stream()); });

  const std::string ours = operands.take_result();
  if (bench.is_simulated) return;
  const auto [rival, seconds] = fastest(bench, cudnn_ways(*order.problem, operands, bench.stream()));
  if (!rival) return;
  row["cudnn_seconds"] = seconds;
  operands.erase_result();
  cuda::seconds_on_device(bench.device, rival, bench.stream());
  // cuDNN's own error is larger with its transforms, so this only asks whether both did the same computation.
  if (const double error = operands.difference(ours, operands.take_result()); !(error <= 1e-2))
    fail(Fault::internal, "cuDNN's result differs by {:.1e}", error);
}

/// Returns whether every layer ran, and agreed with cuDNN.
bool race(const Bench& bench, const Group& group) {
  std::vector<ListedProblem> problems = group.problems();
  std::erase_if(problems, [&](const ListedProblem& listed) { return bench.has_timed(*listed.problem, group.name); });
  std::vector<Order> orders(problems.size());
  std::ranges::transform(problems, orders.begin(), [](const ListedProblem& listed) { return Order{listed.problem}; });
  const double compiling = measure::seconds_of([&] { compile_ahead(orders); });
  bool is_right = true;
  for (size_t i = 0; i < problems.size(); ++i) {
    is_right &= bench.add_row(*problems[i].problem, [&](Json& row) {
      row.update({{"group", group.name}, {"name", problems[i].name}, {"count", problems[i].count}});
      race(bench, orders[i], row);
    });
  }
  fmt::print("{}: {} passes, compiled in {:.0f} s; {:.0f} s are left\n", group.name, problems.size(), compiling,
             bench.seconds_left());
  (void)std::fflush(stdout);
  return is_right;
}

}  // namespace
}  // namespace cj::bench

int main(int count, char** words) try {
  if (count < 4) cj::fail(cj::Fault::invalid, "usage: convjit_cuda_race SECONDS TIMINGS.jsonl LIST...");
  const cj::bench::Bench bench(words[2], std::stoi(words[1]));
  fmt::print("{}, beside {}\n", bench.device.name,
             bench.is_simulated ? "nothing: these are no timings" : cj::bench::cudnn_version());
  bool is_right = true;
  for (const cj::bench::Group& group : cj::bench::groups_of({words + 3, words + count})) {
    if (bench.seconds_left() > 0) is_right &= race(bench, group);
  }
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
