#include "bench/cuda/bench.h"

#include <filesystem>

#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "templates/problem/fields.h"
#include "tests/cuda/driver_call.h"

namespace cj::bench {

std::shared_ptr<const Kernel> Order::compile() const {
  Options options = parse_options(gpu_options);
  options.schedule = schedule;
  return specialize(*problem, options);
}

void compile_ahead(const std::vector<Order>& orders) {
#pragma omp parallel for schedule(dynamic)
  for (const Order& order : orders) {
    try {
      order.compile();
    } catch (const std::exception&) {
      continue;
    }
  }
}

Bench::Bench(std::string path, int seconds)
    : path_(std::move(path)), end_(std::chrono::steady_clock::now() + std::chrono::seconds(seconds)) {
  DRIVER_CALL(cuStreamCreate, 2000, reinterpret_cast<CUstream*>(&stream_), 0);
  const std::string rows = std::filesystem::exists(path_) ? read_file(path_) : "";
  for (const std::string_view line : split(rows, '\n')) {
    if (line.empty()) continue;
    const Json row = Json::parse(line);
    if (row.at("gpu") == device.name && !row.contains("error"))
      timed_.insert(row.value("group", "") + row.value("problem", ""));
  }
}

bool Bench::add_row(const Problem& problem, const std::function<void(Json&)>& time) const {
  Json row{{"gpu", device.name}, {"problem", problem.canonical()}};
  try {
    time(row);
  } catch (const Error& error) {
    row["error"] = error.what();
    fmt::print("  {}: {}\n", problem.canonical(), error.what());
    (void)std::fflush(stdout);
  }
  append_lines(path_, {row.dump()}, Durability::cached);
  return !row.contains("error");
}

double Bench::seconds_of(const std::function<void()>& enqueue) const {
  auto* const stream = static_cast<CUstream>(stream_);
  cuda::seconds_on_device(device, enqueue, stream);  // what a first run sets up cannot be captured
  const double rough = is_simulated ? 1 : cuda::seconds_on_device(device, enqueue, stream);
  const int runs = static_cast<int>(std::clamp(1e-3 / rough, 1.0, 40.0)), tries = rough < 0.02 ? 4 : 1;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  std::exception_ptr failure;
  DRIVER_CALL(cuStreamBeginCapture, 10010, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    for (int i = 0; i < runs; ++i) enqueue();
  } catch (const Error&) {
    failure = std::current_exception();  // the capture has to end, or no later layer could run
  }
  DRIVER_CALL(cuStreamEndCapture, 10000, stream, &graph);
  if (failure) std::rethrow_exception(failure);
  DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
  // It is looked up here, or the clock would run meanwhile.
  const auto launch = reinterpret_cast<PFN_cuGraphLaunch_v10000>(cuda::entry_point("cuGraphLaunch", 10000));
  const auto replay = [&] { cuda::driver().check(launch(executable, stream), "launch a graph"); };
  double fastest = INFINITY;
  for (int i = 0; i < tries; ++i) {
    if (tries > 1) replay();  // keeps the GPU busy while the host launches the one that counts
    fastest = std::min(fastest, cuda::seconds_on_device(device, replay, stream));
  }
  DRIVER_CALL(cuGraphExecDestroy, 10000, executable);
  DRIVER_CALL(cuGraphDestroy, 10000, graph);
  return std::round(1e9 * fastest / runs) / 1e9;
}

}  // namespace cj::bench
