#include <fmt/ranges.h>

#include <cmath>

#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/npy.h"
#include "runtime/tools/cli/report.h"
#include "runtime/tools/lists/problem_list.h"
#include "runtime/tools/measure/check.h"
#include "runtime/tools/measure/timing.h"
#include "templates/operators.h"

namespace cj::cli {
namespace {

struct Binding {
  const Argument& argument;
  std::string path;
};

std::vector<Binding> bindings_of(const Kernel& kernel, std::string_view flag, const std::vector<std::string>& texts) {
  std::vector<Binding> bindings;
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    const std::string name = text.substr(0, equals), values = name + ".values";
    const bool is_sparse = std::ranges::count(kernel.arguments, values, &Argument::name) > 0;
    const Argument& argument = kernel.arguments[kernel.index_of(is_sparse ? values : name)];
    if (argument.is_sparse() && !is_sparse)
      fail(Fault::invalid, "{} {}: give all of {} as a dense array", flag, name, argument.tensor_name());
    if (!argument.is_tensor()) fail(Fault::invalid, "{} {}: that argument is not a tensor", flag, argument.name);
    const std::string path = text.substr(equals + 1);
    for (const Binding& earlier : bindings) {
      if (&earlier.argument == &argument) fail(Fault::invalid, "{} {} is repeated", flag, argument.name);
      if (flag == "--out" && earlier.path == path) fail(Fault::invalid, "--out names '{}' twice", path);
    }
    bindings.push_back({argument, path});
  }
  return bindings;
}

/// Of an argument of integers.
std::pair<double, double> range_of(const Argument& argument) {
  switch (argument.scalar) {
    case ir::Scalar::u8: return {0, argument.is_boolean ? 1 : 255};
    case ir::Scalar::s8: return {-128, 127};
    case ir::Scalar::i32: return {-0x1p31, 0x1p31 - 1};
    case ir::Scalar::u32: return {0, 0x1p31 - 1};
    case ir::Scalar::u64: return {0, 0x1p53 - 1};
    default: return {-0x1p62, 0x1p62};
  }
}

measure::Array load(const Binding& binding) {
  // A file of another shape is read too, if it is small, so that the error can give its shape.
  constexpr int64_t widest_element = 16, spare = 64 << 20;
  const int64_t most_bytes =
      checked_add(checked_multiply(measure::element_count(binding.argument.shape), widest_element), spare);
  const std::string bytes = read_file(binding.path, FileLimits::binary(most_bytes));
  try {
    Npy array = parse_npy(bytes);
    if (array.shape != binding.argument.shape) {
      fail(Fault::invalid, "its shape is ({}), but that of {} is ({}), whatever the layout",
           fmt::join(array.shape, ", "), binding.argument.name, fmt::join(binding.argument.shape, ", "));
    }
    const auto [least, most] = range_of(binding.argument);
    for (const double number : array.values) {
      if (ir::is_real(binding.argument.scalar) || (least <= number && number <= most && std::trunc(number) == number))
        continue;
      fail(Fault::invalid, "it holds {}, which is no integer from {} to {}", number, least, most);
    }
    return std::move(array.values);
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", binding.path, error.what());
  }
}

}  // namespace

int run(const Request& request) {
  const std::unique_ptr<const Problem> problem =
      names_model(request) ? nullptr : parse_problem(with_keys(request.subject, ""));
  const Options options = with_records(parse_options(request.options), request);
  const auto of_model = [&](const OpenModel& model) { return model.network().compile(model.shapes, options); };
  const std::shared_ptr<const Kernel> kernel = problem ? specialize(*problem, options) : of_model(OpenModel(request));
  print_note(kernel->note);
  const std::vector<Binding> inputs = bindings_of(*kernel, "--in", request.inputs);
  const std::vector<Binding> outputs = bindings_of(*kernel, "--out", request.outputs);
  measure::Arrays tensors = problem ? measure::random_tensors(*problem, request.seed)
                                    : measure::random_tensors(kernel->arguments, request.seed);
  for (const Binding& input : inputs) tensors[input.argument.tensor_name()] = load(input);
  const measure::Trial trial(kernel, tensors);
  std::optional<measure::Verdict> verdict;
  if (request.check) {
    verdict = measure::run_and_check(*kernel, trial);
  } else {
    trial.run();
  }
  for (const auto& [argument, path] : outputs)
    write_file(path, spell_npy({argument.shape, trial.read(argument.tensor_name())}, argument.scalar));

  Json report{{"problem", kernel->problem}, {"schedule", kernel->schedule}};
  std::string text = fmt::format("problem   {}\nschedule  {}\n", kernel->problem, kernel->schedule);
  for (const Argument& argument : kernel->arguments) {
    if (!argument.is_tensor() || argument.is_pattern()) continue;
    const bool is_output = argument.role == Role::output;
    Json& entry = report["tensors"][argument.tensor_name()] = {{"shape", argument.shape}};
    text += fmt::format("{:9} {}", printable(argument.tensor_name()), fmt::join(argument.shape, "x"));
    const auto note = [&](const char* direction, const std::vector<Binding>& bindings) {
      const auto found =
          std::ranges::find_if(bindings, [&](const Binding& binding) { return &binding.argument == &argument; });
      if (found == bindings.end()) return false;
      entry[direction] = found->path;
      text += fmt::format(", {} {}", direction, found->path);
      return true;
    };
    if (!note("from", inputs) && !is_output) text += ", random";
    note("to", outputs);
    text += '\n';
  }
  if (verdict) {
    report["check"] = {{"passed", verdict->passes()}, {"error", verdict->error}, {"bound", verdict->bound}};
    text += fmt::format("check     {}: relative error {:.2g}, bound {:g}\n", verdict->passes() ? "passed" : "FAILED",
                        verdict->error, verdict->bound);
  }
  request.json ? print_json(report) : fmt::print("{}", text);
  return verdict && !verdict->passes() ? 1 : 0;
}

}  // namespace cj::cli
