// Times each pass of some lists on a GPU, beside cuDNN and beside a copy of as many bytes. It works through groups of
// layers, the most wanted first, and saves each timing at once, so that whatever time it gets gives results.
#include <chrono>
#include <nlohmann/json.hpp>

#include "bench/cuda/cudnn.h"
#include "bench/layer.h"
#include "runtime/host/files.h"
#include "runtime/tools/measure/check.h"
#include "tests/cuda/driver_call.h"

namespace cj::bench {
namespace {

constexpr const char* options = "backend=cuda device=0";

struct Group {
  std::string list, keys;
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
  for (const char* layout : {"layout=nhwc w.layout=ohwi dw.layout=ohwi", "layout=nchw"}) {
    for (const int batch : {32, 1}) {
      for (const std::string& list : lists) {
        for (const char* type : {"type=f16", "type=f32", "math=tf32"}) {
          if (list != "pooling" || *type == 't') groups.push_back({list, fmt::format("{} {}", type, layout), batch});
        }
      }
    }
  }
  return groups;
}

/// On all processors, since one after another would take minutes. The race then finds them loaded, or meets the error.
void compile_ahead(const std::vector<ListedProblem>& problems) {
#pragma omp parallel for schedule(dynamic)
  for (const ListedProblem& listed : problems) {
    try {
      specialize(*listed.problem, parse_options(options));
    } catch (const std::exception&) {
      continue;
    }
  }
}

class Race {
 public:
  explicit Race(std::string path) : path_(std::move(path)) {
    DRIVER_CALL(cuStreamCreate, 2000, &stream_, 0);
    fmt::print("{}, beside {}\n", device_.name, is_simulated_ ? "nothing: these are no timings" : cudnn_version());
  }

  /// Prints a line for the group. Returns whether every layer ran, and agreed with cuDNN.
  bool run(const Group& group, const std::function<bool()>& has_time) const {
    const std::vector<ListedProblem> problems = group.problems();
    compile_ahead(problems);
    double all = 0, ours = 0, theirs = 0, worst = INFINITY;
    size_t done = 0, failed = 0;
    for (; done < problems.size() && (done == 0 || has_time()); ++done) {
      const ListedProblem& listed = problems[done];
      Json row{{"gpu", device_.name},
               {"list", group.list},
               {"name", listed.name},
               {"count", listed.count},
               {"problem", listed.problem->canonical()}};
      try {
        time(listed, row);
        const double own = row["seconds"], rival = row.value("cudnn_seconds", 0.0),
                     count = static_cast<double>(listed.count);
        all += count * own;
        ours += rival > 0 ? count * own : 0;
        theirs += count * rival;
        worst = rival > 0 ? std::min(worst, rival / own) : worst;
      } catch (const Error& error) {
        row["error"] = error.what();
        fmt::print("  {}: {}\n", listed.problem->canonical(), error.what());
        ++failed;
      }
      append_lines(path_, {row.dump()}, Durability::cached);
    }
    fmt::print("{}, batch {}, {}: {} of {} passes in {:.3f} ms{}\n", group.list, group.batch, group.keys, done - failed,
               problems.size(), 1e3 * all,
               theirs > 0 ? fmt::format("; speed over cuDNN's {:.2f}, worst {:.2f}", theirs / ours, worst) : "");
    (void)std::fflush(stdout);
    return failed == 0;
  }

 private:
  using Json = nlohmann::ordered_json;

  /// Of one run among several in a CUDA graph, so that launches do not count.
  double seconds_of(const std::function<void()>& enqueue) const {
    const int runs = is_simulated_ ? 1 : 10, tries = is_simulated_ ? 1 : 4;
    cuda::seconds_on_device(device_, enqueue, stream_);  // what a first run sets up cannot be captured
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    std::exception_ptr failure;
    DRIVER_CALL(cuStreamBeginCapture, 10010, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
    try {
      for (int i = 0; i < runs; ++i) enqueue();
    } catch (const Error&) {
      failure = std::current_exception();  // the capture has to end, or no later layer could run
    }
    DRIVER_CALL(cuStreamEndCapture, 10000, stream_, &graph);
    if (failure) std::rethrow_exception(failure);
    DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
    // It is looked up here, or the clock would run meanwhile.
    const auto launch = reinterpret_cast<PFN_cuGraphLaunch_v10000>(cuda::entry_point("cuGraphLaunch", 10000));
    const auto replay = [&] { cuda::driver().check(launch(executable, stream_), "launch a graph"); };
    double fastest = INFINITY;
    for (int i = 0; i < tries; ++i) fastest = std::min(fastest, cuda::seconds_on_device(device_, replay, stream_));
    DRIVER_CALL(cuGraphExecDestroy, 10000, executable);
    DRIVER_CALL(cuGraphDestroy, 10000, graph);
    return fastest / runs;
  }

  void time(const ListedProblem& listed, Json& row) const {
    const Layer layer(listed, options);
    const Kernel& kernel = *layer.kernel;
    const cj_execution how{.size = sizeof(cj_execution), .stream = stream_};
    row["schedule"] = kernel.schedule;
    row["seconds"] = seconds_of([&] { kernel.execute(ir::Phase::run, layer.trial.pointers().data(), &how); });

    size_t bytes = 0;
    for (const Argument& argument : kernel.arguments) bytes += argument.is_tensor() ? argument.bytes() / 2 : 0;
    const std::shared_ptr<void> from = cuda::owned_memory(device_, bytes), to = cuda::owned_memory(device_, bytes);
    row["copy_seconds"] = seconds_of([&] { cuda::enqueue_copy(device_, to.get(), from.get(), bytes, stream_); });

    const std::function<void()> rival =
        is_simulated_ ? nullptr : cudnn_way(*listed.problem, kernel, layer.trial, stream_);
    if (!rival) return;
    const Argument& result = *std::ranges::find(kernel.arguments, Role::output, &Argument::role);
    const measure::Expected expected{layer.trial.read(result.name)};
    const std::string not_numbers(result.bytes(), '\xff');
    cuda::upload(device_, layer.trial.pointers()[kernel.index_of(result.name)], not_numbers.data(), result.bytes());
    row["cudnn_seconds"] = seconds_of(rival);
    // cuDNN's own error is larger with its transforms, so this only asks whether both did the same computation.
    const double error = measure::relative_error(layer.trial.read(result.name), expected);
    if (std::isnan(error) || error > 1e-2) fail(Fault::internal, "cuDNN's result differs by {:.1e}", error);
  }

  std::string path_;
  const cuda::Device& device_ = cuda::Device::numbered(0);
  const cuda::Entered entered_{device_};
  const bool is_simulated_ = device_.name.starts_with("simulated");
  CUstream stream_ = nullptr;
};

}  // namespace
}  // namespace cj::bench

int main(int count, char** words) try {
  if (count < 4) cj::fail(cj::Fault::invalid, "usage: convjit_cuda_race SECONDS TIMINGS.jsonl LIST...");
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::stoi(words[1]));
  const auto has_time = [&] { return std::chrono::steady_clock::now() < end; };
  const cj::bench::Race race(words[2]);
  bool is_right = true;
  for (const cj::bench::Group& group : cj::bench::groups_of({words + 3, words + count})) {
    is_right &= race.run(group, has_time);
    if (!has_time()) break;
  }
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
