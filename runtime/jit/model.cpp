#include "runtime/jit/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <new>

#include "runtime/host/log.h"
#include "runtime/jit/packed.h"
#include "templates/graph/fuse.h"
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

bool packs(const graph::Step& step) { return step.problem->arguments().end()[-2].role == Role::packed; }

}  // namespace

void SharedPacked::Free::operator()(void* memory) const { ::operator delete(memory, line_alignment); }

void* SharedPacked::filled_by(const Kernel& kernel, const cj_execution* how) {
  if (is_filled_.load(std::memory_order_acquire)) return memory_.get();
  const std::scoped_lock lock(mutex_);
  if (is_filled_) return memory_.get();
  std::vector<void*> pointers(kernel.arguments.size());
  memory_.reset(::operator new(kernel.arguments.end()[-2].bytes(), line_alignment));
  pointers.end()[-2] = memory_.get();
  kernel.execute(ir::Phase::prepare, pointers.data(), how);
  is_filled_ = true;
  return memory_.get();
}

Network::Network(graph::Model sorted) : model_(std::move(sorted)) { graph::check_operators(model_); }

graph::Shape Network::declared_shape(size_t input) const {
  const std::optional<graph::Shape>& shape = model_.inputs[input].shape;
  if (!shape || std::ranges::count(*shape, -1) > 0)
    fail(Fault::invalid, "the model leaves the shape of its input '{}' open, so it must be given",
         printable(model_.inputs[input].name));
  return *shape;
}

PlannedModel Network::plan(const std::vector<graph::Shape>& shapes, const Options& options) const {
  if (options.target.is_gpu()) fail(Fault::unsupported, "a model cannot be compiled for a GPU");
  if (!options.schedule.empty()) fail(Fault::invalid, "the option 'schedule' is for one problem, and not for a model");
  const graph::Graph graph = graph::fuse_epilogues(graph::name_activations(graph::translate(model_, shapes)));
  const graph::Steps steps = graph::steps_of(graph);

  const std::vector<std::uint64_t> earlier_forms = (std::scoped_lock(mutex_), first_forms_);
  auto kernel = std::make_shared<Kernel>();
  auto parts = std::make_shared<ModelParts>();
  std::vector<ir::Program> programs;
  std::vector<std::uint64_t> forms;
  std::vector<std::set<size_t>> writers(steps.storages.size());
  Options own = options;
  for (const graph::Step& step : steps.steps) {
    own.packed_ids.clear();
    if (packs(step) && forms.size() < earlier_forms.size()) own.packed_ids.push_back(earlier_forms[forms.size()]);
    Scheduled plan = plan_for(*step.problem, own);
    if (packs(step)) forms.push_back(packed_id_of(plan.program));
    if (!plan.note.empty()) kernel->note += (kernel->note.empty() ? "" : "\n") + plan.note;
    parts->layers.push_back(
        {step.origin, step.problem->canonical(), plan.schedule, step.problem->operations(), step.has_text, step.phase});
    for (const graph::Place& place : std::span(step.places).first(step.places.size() - 1))
      parts->layers.back().sources.insert(writers[place.storage].begin(), writers[place.storage].end());
    writers[step.places.back().storage].insert(programs.size());
    programs.push_back(std::move(plan.program));
  }
  graph::Linked linked = graph::link(graph, shapes.size(), steps, std::move(programs));
  linked.first_stages.push_back(linked.program.stages.size());
  for (size_t i = 0; ModelParts::Layer & layer : parts->layers) {
    layer.first_stage = linked.first_stages[i++];
    layer.end_stage = linked.first_stages[i];
  }
  parts->literals = std::move(linked.literals);
  parts->literals.emplace(parts->literals.begin(), graph::Element::u8, graph::Shape{std::ssize(linked.pool)},
                          linked.pool);

  std::vector<std::string> spelled(shapes.size());
  std::ranges::transform(shapes, spelled.begin(), graph::spell);
  kernel->problem = fmt::format("model input={}", fmt::join(spelled, ","));
  kernel->schedule = fmt::format("graph:steps={}", steps.steps.size());
  kernel->origin = "model";
  kernel->arguments = arguments_of(model_, shapes, graph);
  kernel->packed_id = packed_id_of(fmt::format("{} {}", linked.recipe, fmt::join(forms, " ")));
  kernel->model = parts;
  const std::scoped_lock lock(mutex_);
  if (first_forms_.empty()) first_forms_ = forms;
  return {kernel, parts, std::move(linked.program)};
}

std::shared_ptr<const Kernel> Network::compile(const std::vector<graph::Shape>& shapes, const Options& options) const {
  const auto start = std::chrono::steady_clock::now();
  const auto [kernel, parts, program] = plan(shapes, options);
  finish_kernel(*kernel, program, options, start);
  for (const ModelParts::Layer& layer : parts->layers) {
    if (layer.has_text) list_if_asked(layer.problem, options.destination());
  }
  const std::scoped_lock lock(mutex_);
  if (std::ranges::any_of(model_.inputs, &graph::Model::Input::is_constant)) return kernel;
  std::erase_if(packed_, [](const auto& entry) { return entry.second.expired(); });
  parts->packed = packed_[kernel->packed_id].lock();
  if (!parts->packed) packed_[kernel->packed_id] = parts->packed = std::make_shared<SharedPacked>();
  return kernel;
}

}  // namespace cj
