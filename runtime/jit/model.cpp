#include "runtime/jit/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <future>
#include <new>

#include "runtime/host/arithmetic.h"
#include "runtime/host/executor.h"
#include "runtime/host/processors.h"
#include "runtime/jit/packed.h"
#include "runtime/jit/sequence.h"
#include "templates/graph/fuse.h"
#include "templates/graph/lower/prologues.h"
#include "templates/graph/lower/steps.h"
#include "templates/graph/lower/strips.h"
#include "templates/graph/translate.h"

namespace cj {
namespace {

constexpr std::align_val_t line_alignment{cache_line_bytes};

Argument argument_for(const std::string& name, Role role, graph::Element element, const graph::Shape& shape) {
  Argument argument{name, role, graph::scalar_of(element).value_or(ir::Scalar::f32), shape,
                    dense_layout({1, 1, 1, 1, graph::count_of(shape)}, channels_first)};
  argument.is_boolean = element == graph::Element::boolean;
  argument.strides.resize(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;)
    argument.strides[d - 1] = argument.strides[d] * std::max<int64_t>(shape[d], 1);
  return argument;
}

std::vector<Argument> arguments_of(const graph::Model& model, const std::vector<graph::Shape>& shapes,
                                   const graph::Graph& graph) {
  std::vector<Argument> arguments;
  arguments.reserve(model.inputs.size() + model.outputs.size() + 2);
  for (size_t i = 0; const graph::Model::Input& input : model.inputs)
    arguments.push_back(
        argument_for(input.name, input.is_constant ? Role::constant : Role::input, input.element, shapes[i++]));
  for (size_t i = 0; const graph::Id output : graph.outputs)
    arguments.push_back(argument_for(model.outputs[i++], Role::output, graph[output].element, graph[output].shape));
  arguments.insert(arguments.end(), {{.name = "packed", .role = Role::packed, .strides = {1}},
                                     {.name = "scratch", .role = Role::scratch, .strides = {1}}});
  return arguments;
}

graph::Needs needs_of(const Kernel& step) {
  const auto bytes = [](const Argument& argument) { return static_cast<int64_t>(argument.bytes()); };
  const bool packs = step.arguments.size() > 1 && step.packed().role == Role::packed;
  return {packs ? bytes(step.packed()) - (step.is_stamped ? stamp_bytes : 0) : 0, bytes(step.arguments.back()),
          step.packed_id};
}

/// The height that the option `schedule` asks for.
std::optional<int64_t> strip_height(std::string_view schedule) try {
  if (schedule.empty()) return std::nullopt;
  parse_variant(schedule, std::array<std::string_view, 1>{"strips"});
  return parse_settings(schedule, std::array{Knob{"rows", 0}}).front();
} catch (const Error& error) {
  fail(error.fault(), "a model's schedule is strips:rows=N, and not {}: {}", printable(schedule), error.what());
}

/// Whether the filters together outgrow the caches.
bool has_cold_filters(const graph::Steps& steps, const Target& target) {
  double bytes = 0;
  for (graph::Id counted = -1; const graph::Step& step : steps.steps) {
    if (step.packs() && std::exchange(counted, step.node) != step.node)
      bytes += static_cast<double>(step.problem->arguments()[1].bytes());
  }
  return bytes > real(target.l3_share_bytes);
}

}  // namespace

void* SharedPacked::filled_by(const Kernel& kernel, const cj_execution* how) {
  if (is_filled_.load(std::memory_order_acquire)) return memory_.get();
  const std::scoped_lock lock(mutex_);
  if (is_filled_) return memory_.get();
  if (kernel.module) kernel.module->forbid_capture(how);
  std::vector<void*> pointers(kernel.arguments.size());
  const size_t bytes = kernel.packed().bytes();
  memory_ = kernel.module ? cuda::unguarded_memory(kernel.module->device(), bytes)
                          : std::shared_ptr<void>(::operator new(bytes, line_alignment),
                                                  [](void* memory) { ::operator delete(memory, line_alignment); });
  pointers[kernel.packed_number()] = memory_.get();
  kernel.execute(ir::Phase::prepare, pointers.data(), kernel.module ? nullptr : how);  // any stream may read it next
  is_filled_ = true;
  return memory_.get();
}

ModelParts::Uploads ModelParts::place_literals(const Kernel& kernel, ir::Phase phase, std::span<void*> places,
                                               const cj_execution* how) const {
  const std::span<const graph::Array> needed = literals_for(phase);
  if (!kernel.module) {
    std::ranges::transform(needed, places.begin(),
                           [](const graph::Array& literal) { return const_cast<char*>(literal.bytes().data()); });
    return {};
  }
  if (needed.size() > 1) kernel.module->forbid_capture(how);
  const cuda::Device& device = kernel.module->device();
  Uploads uploads;
  places.front() = device_pool.get();
  for (size_t i = 1; i < needed.size(); ++i) {
    const std::string_view bytes = needed[i].bytes();
    places[i] = uploads.emplace_back(cuda::owned_memory(device, bytes.size())).get();
    cuda::upload(device, places[i], bytes.data(), bytes.size());
  }
  return uploads;
}

Network::Network(graph::Model sorted) : model_(std::move(sorted)) { graph::check_operators(model_); }

/// The model's kernel, but for its code, and what that is made of.
struct Network::Assembly {
  std::shared_ptr<Kernel> kernel = std::make_shared<Kernel>();
  std::shared_ptr<ModelParts> parts = std::make_shared<ModelParts>();
  std::vector<std::shared_ptr<const Kernel>> distinct;
  std::vector<size_t> numbers;             // of each step's kernel among those
  std::vector<graph::Linked::Call> calls;  // of those

  const Kernel& kernel_of(size_t step) const { return *distinct[numbers[step]]; }

  /// Returns the form of each filter.
  std::vector<FilterForm> find_kernels(const std::vector<graph::Step>& all, Options options, bool are_cold,
                                       const Packings::Choice& earlier, const Source& source) {
    std::vector<FilterForm> forms;
    std::map<graph::Id, size_t> filters;  // by node
    std::map<std::string, size_t> known;
    options.math = {};  // the problems have that key now
    options.schedule.clear();
    for (const graph::Step& step : all) {
      // The parts of a layer follow the first of them.
      const bool has_new_filter = step.packs() && filters.try_emplace(step.node, forms.size()).second;
      const FilterForm* wanted = step.packs() && !has_new_filter ? &forms[filters.at(step.node)] : nullptr;
      if (has_new_filter && forms.size() < earlier.forms.size()) wanted = &earlier.forms[forms.size()];
      options.packed_ids = wanted ? std::vector{wanted->id} : std::vector<std::uint64_t>();
      options.packed_schedule = wanted && (earlier.is_binding || !has_new_filter) ? wanted->schedule : "";
      options.target.has_cold_filter = are_cold && step.packs() && !step.is_part;
      const auto [entry, is_new] =
          known.try_emplace(step.problem->canonical() + '\n' + options.canonical(), known.size());
      if (is_new) distinct.push_back(source(*step.problem, options));
      const Kernel& found = *distinct[numbers.emplace_back(entry->second)];
      if (has_new_filter) forms.push_back({found.packed_id, found.schedule});
    }
    return forms;
  }

  /// NVRTC takes most of a second for each step, so they compile on all processors. No step for a GPU is a part of a
  /// layer, so none depends on another's kernel.
  static Source compiled_ahead(const std::vector<graph::Step>& all, const Options& options,
                               const Packings::Choice& earlier, const Source& source) {
    using Job = std::packaged_task<std::shared_ptr<const Kernel>()>;
    std::vector<Job> jobs;
    std::map<std::string, std::shared_future<std::shared_ptr<const Kernel>>> kernels;
    const auto key = [](const Problem& problem, const Options& own) { return problem.canonical() + own.canonical(); };
    Assembly().find_kernels(all, options, false, earlier, [&](const Problem& problem, const Options& own) {
      kernels[key(problem, own)] = jobs.emplace_back([&, own] { return source(problem, own); }).get_future();
      return std::make_shared<const Kernel>();
    });
    std::atomic<size_t> next = 0;
    for_each_task(std::min(default_threads(), std::ssize(jobs)), [&](int64_t) {
      const DefaultArithmetic arithmetic;
      for (size_t i = 0; (i = next++) < jobs.size();) jobs[i]();
    });
    return [=](const Problem& problem, const Options& own) { return kernels.at(key(problem, own)).get(); };
  }

  /// Returns the layer of each step.
  std::vector<size_t> list_layers(const graph::Graph& graph, const graph::Steps& all) {
    std::vector<size_t> layers;
    std::map<std::tuple<graph::Id, std::string_view, std::string_view>, size_t> known;
    std::vector<std::set<size_t>> writers(all.storages.size());
    for (const graph::Step& step : all.steps) {
      const Kernel& own = kernel_of(layers.size());
      const auto [entry, is_new] = known.try_emplace({step.node, own.problem, own.schedule}, known.size());
      if (is_new)
        parts->layers.push_back({(step.is_slide ? "the rows kept of " : "") + graph[step.node].origin, own.problem,
                                 own.schedule, step.phase});
      ModelParts::Layer& layer = parts->layers[layers.emplace_back(entry->second)];
      ++layer.calls;
      layer.operations += step.problem->operations();
      for (const graph::Place& place : std::span(step.places).first(step.places.size() - 1))
        layer.sources.insert(writers[place.storage].begin(), writers[place.storage].end());
      layer.sources.erase(entry->second);
      writers[step.places.back().storage].insert(entry->second);
    }
    return layers;
  }

  void take(graph::Linked linked, const std::vector<size_t>& layers, bool stamps) {
    for (graph::Linked::Call& call : linked.calls) {
      const Kernel& own = kernel_of(call.step);
      for (const size_t stage : own.stages_of(call.phase)) {
        parts->layers[layers[call.step]].stages.push_back(kernel->stages.size());
        kernel->stages.emplace_back(own.stages[stage]).phase = call.as;
        kernel->is_stamped |= stamps && call.as == ir::Phase::prepare;
      }
      calls.push_back({numbers[call.step], call.phase, call.as, std::move(call.homes)});
    }
    parts->literals = std::move(linked.literals);
    parts->literals.emplace(parts->literals.begin(), graph::Element::u8, graph::Shape{std::ssize(linked.pool)},
                            linked.pool);
    kernel->arguments[kernel->packed_number()].shape = {
        checked_add(linked.packed, kernel->is_stamped ? stamp_bytes : 0)};
    kernel->arguments.back().shape = {linked.scratch};
    kernel->packed_id = packed_id_of(linked.recipe);
    kernel->model = parts;
  }
};

Network::Assembly Network::assemble(const std::vector<graph::Shape>& shapes, const Options& options,
                                    const Source& source, bool is_parallel) const {
  const bool is_gpu = options.target.is_gpu();
  if (is_gpu && !options.schedule.empty())
    fail(Fault::invalid, "on a GPU a model has no strips, and so takes no schedule");
  const std::vector<int64_t> first_lengths = [&] {
    const std::scoped_lock lock(mutex_);
    return is_gpu ? std::vector<int64_t>() : first_lengths_;
  }();
  const graph::Graph graph = graph::fuse_epilogues(graph::translate(model_, shapes));
  graph::Steps steps = graph::steps_of(graph, {options.target.threads, options.math, first_lengths});
  double size = 1;
  for (const graph::Step& step : steps.steps) size += step.packs() ? step.problem->operations() : 0;
  const bool are_cold = !is_gpu && has_cold_filters(steps, options.target);
  steps = is_gpu ? graph::fuse_prologues(std::move(steps))
                 : graph::fuse_on_strips(std::move(steps), options.target, strip_height(options.schedule));
  const Packings::Choice earlier = packings_.nearest(options, size);

  Assembly whole;
  Kernel& kernel = *whole.kernel;
  std::vector<FilterForm> forms =
      whole.find_kernels(steps.steps, options, are_cold, earlier,
                         is_parallel ? Assembly::compiled_ahead(steps.steps, options, earlier, source) : source);
  std::vector<graph::Needs> needs;
  needs.reserve(steps.steps.size());
  std::string contents = fmt::format("{}", fmt::join(whole.numbers, " "));  // tells it from other models in statistics
  for (const size_t number : whole.numbers) needs.push_back(needs_of(*whole.distinct[number]));
  for (const std::shared_ptr<const Kernel>& step : whole.distinct) {
    contents.append(step->problem).append(step->schedule);
    if (!step->note.empty()) kernel.note += (kernel.note.empty() ? "" : "\n") + step->note;
  }

  std::vector<std::string> spelled(shapes.size());
  std::ranges::transform(shapes, spelled.begin(), graph::spell);
  kernel.problem = fmt::format("model input={}", fmt::join(spelled, ","));
  kernel.origin = "model";
  kernel.threads = options.target.threads;
  kernel.arguments = arguments_of(model_, shapes, graph);
  whole.take(graph::link(graph, shapes.size(), steps, needs), whole.list_layers(graph, steps),
             options.backend != Backend::cuda);
  kernel.schedule = fmt::format("graph:stages={},id={:x}", kernel.stages.size(), packed_id_of(contents));
  if (!earlier.is_binding) packings_.add(options, size, std::move(forms));
  const std::scoped_lock lock(mutex_);
  if (first_lengths_.empty()) first_lengths_ = steps.lengths;
  return whole;
}

PlannedModel Network::plan(const std::vector<graph::Shape>& shapes, const Options& options) const {
  std::vector<PlannedKernel> steps;
  Assembly whole = assemble(
      shapes, options,
      [&](const Problem& problem, const Options& own) { return steps.emplace_back(plan_kernel(problem, own)).kernel; },
      false);
  return {whole.kernel, whole.parts, std::move(steps), std::move(whole.calls)};
}

std::shared_ptr<const Kernel> Network::compile(const std::vector<graph::Shape>& shapes, const Options& options,
                                               const Source& source) const {
  const bool is_on_device = options.backend == Backend::cuda;
  const auto [kernel, parts, steps, numbers, calls] = assemble(shapes, options, source, is_on_device);
  kernel->backend = name_of(options.backend);
  kernel->destination = options.destination();
  for (const std::shared_ptr<const Kernel>& step : steps) {
    if (step->backend != name_of(options.backend) && kernel->backend != name_of(Backend::interpreter))
      std::tie(kernel->backend, kernel->destination) = std::tie(step->backend, step->destination);
  }
  if (std::ranges::none_of(model_.inputs, &graph::Model::Input::is_constant)) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(packed_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<SharedPacked>& known = packed_[{is_on_device ? options.device : -1, kernel->packed_id}];
    parts->packed = known.lock();
    if (!parts->packed) known = parts->packed = std::make_shared<SharedPacked>();
  }
  if (!is_on_device) {
    kernel->code = make_sequence(steps, calls);
    return kernel;
  }
  const cuda::Device& device = cuda::Device::numbered(options.device);
  const std::string_view pool = parts->literals.front().bytes();
  parts->device_pool = cuda::unguarded_memory(device, pool.size());
  cuda::upload(device, parts->device_pool.get(), pool.data(), pool.size());
  kernel->module = make_sequence(steps, calls, device, {parts->device_pool, parts->packed});
  return kernel;
}

}  // namespace cj
