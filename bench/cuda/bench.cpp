#include "bench/cuda/bench.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "runtime/host/files.h"
#include "runtime/jit/backends.h"
#include "runtime/jit/specializer.h"
#include "templates/problem/fields.h"
#include "tests/cuda/driver_call.h"

namespace cj::bench {

namespace {

Options options_for(const Order& order) {
  Options options = parse_options(gpu_options);
  options.schedule = order.schedule;
  return options;
}

}  // namespace

std::shared_ptr<const Kernel> Order::compile() const { return specialize(*problem, options_for(*this)); }

// In processes, since NVRTC's threads wait for each other most of the time. A child must not call the driver.
void compile_ahead(const std::vector<Order>& orders) {
  const int driver_major = cuda::driver().version / 1000;
  const std::string isa = parse_options(gpu_options).isa;
  std::vector<std::string> sources(orders.size());
  std::ranges::transform(orders, sources.begin(), [](const Order& order) {
    return cuda::write_source(plan_for(*order.problem, options_for(order)).program).text;
  });
  std::ranges::sort(sources, std::greater(), &std::string::size);  // so that no long one starts last
  static void* const shared = mmap(nullptr, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const std::atomic_ref taken(*static_cast<size_t*>(shared));
  taken = 0;
  for (size_t child = 0; child < std::min<size_t>(std::thread::hardware_concurrency(), sources.size()); ++child) {
    if (fork() != 0) continue;
    try {
      for (size_t i = taken++; i < sources.size(); i = taken++)
        cuda_binary(sources[i], isa, driver_major, "a benchmark");
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }
  while (wait(nullptr) > 0) continue;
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
  Json row{{"gpu", device.name}, {"isa", parse_options(gpu_options).isa}, {"problem", problem.canonical()}};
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

double Bench::seconds_of(const std::function<void()>& enqueue, double rival) const {
  auto* const stream = static_cast<CUstream>(stream_);
  cuda::seconds_on_device(device, enqueue, stream);  // what a first run sets up cannot be captured
  const double rough = is_simulated ? 1 : cuda::seconds_on_device(device, enqueue, stream);
  if (rough > 2 * rival + 2e-4) return rough;  // even without its launches
  const int runs = static_cast<int>(std::clamp(5e-4 / rough, 1.0, 40.0)), tries = rough < 0.02 ? 3 : 1;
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
