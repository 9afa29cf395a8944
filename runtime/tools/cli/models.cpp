#include "runtime/tools/cli/models.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/host/files.h"
#include "runtime/jit/statistics.h"
#include "runtime/onnx/reader.h"
#include "runtime/tools/cli/npy.h"
#include "runtime/tools/cli/report.h"
#include "runtime/tools/measure/timing.h"

namespace cj::cli {
namespace {

/// A name may hold `=` too, so it is found among the model's.
std::optional<std::string> value_for(const std::string& name, const std::vector<std::string>& bindings) {
  const auto found =
      std::ranges::find_if(bindings, [&](const std::string& text) { return text.starts_with(name + '='); });
  return found == bindings.end() ? std::nullopt : std::optional(found->substr(name.size() + 1));
}

graph::Shape shape_in(const std::string& path) try {
  return parse_npy(read_file(path, FileLimits::binary(SIZE_MAX))).shape;
} catch (const Error& error) {
  fail(error.fault(), "{}: {}", path, error.what());
}

std::string quoted_for_graphviz(std::string_view text) {
  std::string quoted;
  for (const char letter : text)
    quoted += letter == '"' || letter == '\\' ? std::string{'\\', letter}
              : letter == '&'                 ? "&amp;"
                                              : std::string(1, letter);
  return quoted;
}

std::string title_of(const ModelParts::Layer& layer) {
  return layer.calls == 1 ? layer.origin : fmt::format("{}, {} times", layer.origin, layer.calls);
}

/// The mean time of each layer's run stages.
std::vector<double> seconds_by_layer(const Kernel& kernel, const measure::Trial& trial, double budget) {
  statistics::reset();
  statistics::is_on = true;
  measure::fastest_seconds([&] { trial.run(); }, budget);
  statistics::is_on = false;
  const std::shared_ptr<const cj_statistics> all(statistics::read(), statistics::release);
  std::vector<double> seconds;
  for (const ModelParts::Layer& layer : kernel.model->layers) {
    double& own = seconds.emplace_back();
    for (const size_t i : layer.stages)
      own += all->kernels[0]->stages[i]->seconds / static_cast<double>(all->kernels[0]->calls);
  }
  return seconds;
}

}  // namespace

bool names_model(const Request& request) {
  const bool is_model = in_lower_case(request.subject).ends_with(".onnx");
  if (!is_model && !request.shapes.empty())
    fail(Fault::invalid, "--shape applies only to a file whose name ends in .onnx");
  return is_model;
}

OpenModel::OpenModel(const Request& request) : model(onnx::read_model(request.subject)) {
  if (request.check || !request.keys.empty() || request.candidates != 1 || request.every_pass ||
      !request.driver.empty())
    fail(Fault::invalid, "--check, --set, --candidates, --passes and --driver do not apply to a model");
  std::vector<std::string> names;
  names.reserve(model.inputs.size());
  for (const graph::Model::Input& input : model.inputs) names.push_back(input.name);
  if (std::ranges::count_if(names, [&](const std::string& name) {
        return value_for(name, request.shapes).has_value();
      }) < std::ssize(request.shapes))
    fail(Fault::invalid, "--shape names an input twice, or none of {}",
         without_controls(fmt::to_string(fmt::join(names, ", "))));
  for (const std::string& name : names) {
    const std::optional<std::string> text = value_for(name, request.shapes), path = value_for(name, request.inputs);
    shapes.push_back(text   ? Field{"--shape", *text}.integers(0)
                     : path ? shape_in(*path)
                            : model.inputs[shapes.size()].fixed_shape());
  }
}

importing::ModelLayers OpenModel::layers(const Options& options) const {
  importing::ModelLayers found = importing::layers_of(model, shapes, options);
  for (const std::string& line : found.skipped) print_note("skipped, since " + line);
  if (found.problems.empty()) fail(Fault::invalid, "the model has no layer that can run");
  return found;
}

std::string spell_layers(const ModelParts& parts, bool is_graphviz) {
  std::string text;
  for (size_t i = 0; i < parts.layers.size(); ++i) {
    const ModelParts::Layer& layer = parts.layers[i];
    if (layer.phase != ir::Phase::run) continue;
    if (!is_graphviz) {
      text += fmt::format("{}\n  {}\n  {}\n", title_of(layer), layer.problem, layer.schedule);
      continue;
    }
    text += fmt::format("  n{} [label=\"{}\\n{}\"];\n", i, quoted_for_graphviz(title_of(layer)), layer.problem);
    for (const size_t source : layer.sources) {
      if (parts.layers[source].phase == ir::Phase::run) text += fmt::format("  n{} -> n{};\n", source, i);
    }
  }
  return is_graphviz ? fmt::format("digraph model {{\n  node [shape=box];\n{}}}\n", text) : text;
}

int import_model(const Request& request) {
  const auto [problems, skipped, tensors] = OpenModel(request).layers(parse_options_offline(request.options));
  Json report{{"problems", list_problems(problems, request)}, {"skipped", Json::array()}, {"tensors", Json::array()}};
  for (const std::string& line : skipped) report["skipped"].push_back({{"what", line}});
  for (const graph::Model::Input& tensor : tensors)
    report["tensors"].push_back(
        {{"name", tensor.name}, {"onnx_type", tensor.element}, {"shape", tensor.fixed_shape()}});
  if (request.json) print_json(report);
  return 0;
}

int bench_model(const Request& request) {
  const Options options = with_records(parse_options(request.options), request);
  const OpenModel model(request);
  std::shared_ptr<const Kernel> kernel;
  const double compiling = measure::seconds_of([&] { kernel = model.network().compile(model.shapes, options); });
  print_note(kernel->note);
  const measure::Trial trial(kernel, measure::random_tensors(kernel->arguments, request.seed));
  const bool is_double = element_type(kernel->arguments) == ir::Scalar::f64;
  const double peak =
      kernel->module ? NAN : measure::measure_peak(options, is_double ? ir::Scalar::f64 : ir::Scalar::f32);
  const double total = measure::seconds_per_run(*kernel, trial, request.seconds);
  const std::vector<double> seconds = seconds_by_layer(*kernel, trial, request.seconds);

  Json layers = Json::array();
  const std::string processor = kernel->module ? options.processor : host().name;
  std::string text = fmt::format("{}, {}", processor, options.isa);
  if (!kernel->module)
    text += fmt::format(", {} thread{}\nmeasured peak: {:.1f} GFLOP/s", kernel->threads,
                        kernel->threads == 1 ? "" : "s", peak / 1e9);
  text += "\n\n   run us GFLOP/s  peak  layer\n";
  for (size_t i = 0; i < seconds.size(); ++i) {
    const ModelParts::Layer& layer = kernel->model->layers[i];
    if (layer.phase != ir::Phase::run) continue;
    const double rate = seconds[i] > 0 ? layer.operations / seconds[i] : 0;
    layers.push_back({{"name", layer.origin},
                      {"problem", layer.problem},
                      {"schedule", layer.schedule},
                      {"calls", layer.calls},
                      {"run_seconds", seconds[i]},
                      {"gflops", rate / 1e9},
                      {"share_of_peak", rate / peak}});
    text +=
        fmt::format("{:9.1f} {:7.1f} {:>5}  {}: {}\n", seconds[i] * 1e6, rate / 1e9,
                    kernel->module ? "-" : fmt::format("{:.0f}%", 100 * rate / peak), title_of(layer), layer.problem);
  }
  const size_t packed = kernel->packed().bytes(), scratch = kernel->arguments.back().bytes();
  text +=
      fmt::format("\nfastest run: {:.3f} ms; compiled in {:.0f} ms; {:.1f} MB packed, {:.1f} MB of scratch\n",
                  total * 1e3, compiling * 1e3, static_cast<double>(packed) / 1e6, static_cast<double>(scratch) / 1e6);
  request.json ? print_json({{"processor", processor},
                             {"options", options.canonical()},
                             {"peak_gflops", peak / 1e9},
                             {"total_seconds", total},
                             {"compile_seconds", compiling},
                             {"packed_bytes", packed},
                             {"scratch_bytes", scratch},
                             {"results", layers}})
               : fmt::print("{}", text);
  return 0;
}

}  // namespace cj::cli
