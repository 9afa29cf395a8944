#include "runtime/bindings/onnxruntime/provider.h"

#include <algorithm>
#include <map>

#include "runtime/bindings/onnxruntime/differences.h"
#include "runtime/bindings/onnxruntime/draft.h"

namespace cj::ort {
namespace {

std::unordered_map<std::string, std::string> entries_of(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  return Ort::KeyValuePairs(entries).GetKeyValuePairs();
}

/// So that a wrong option fails when the session is made.
void check_options(const std::string& options) {
  cj_model* handle = nullptr;
  check(cj_model_create(21, &handle));
  const convjit::Model model(handle);
  check(cj_model_add_input(handle, "x", CJ_TYPE_F32, {}, CJ_ROLE_INPUT));
  check(cj_model_add_output(handle, "x"));
  model.compile({}, options);
}

/// ONNX Runtime 1.23 does not always give a graph's parent.
bool is_nested(const Ort::ConstGraph& graph) {
  return graph.GetParentNode() || std::ranges::any_of(graph.GetNodes(), [](const Ort::ConstNode& node) {
           return std::ranges::any_of(inputs_of(node),
                                      [](const Ort::ConstValueInfo& input) { return input.IsFromOuterScope(); });
         });
}

/// A node without a name goes by its first result's.
std::string title_of(const Ort::ConstNode& node) {
  std::string name = node.GetName();
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
    if (name.empty() && output) name = output.GetName();
  }
  return node.GetOperatorType() + " '" + name + "'";
}

struct Verdict {
  int part = -1;
  std::string cause;
};

std::vector<Verdict> verdicts_on(const Ort::ConstGraph& graph, const std::vector<Ort::ConstNode>& nodes,
                                 bool takes_all) {
  Draft draft(graph);
  std::vector<Verdict> verdicts;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& input : inputs_of(node)) {
      if (draft.has(input)) continue;
      // A weight's numbers do not matter yet. An initializer that a call may override is not a constant.
      const bool is_constant = input.IsConstantInitializer();
      if (is_constant && !is_weight(input)) {
        draft.add_constant(input);
      } else {
        draft.add_input(input, true, is_constant ? CJ_ROLE_CONSTANT : CJ_ROLE_INPUT);
      }
    }
    verdicts.push_back({-1, draft.add_node(node, objection_to(node))});
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
      if (output) draft.declare(output);
    }
  }
  for (const Ort::ConstValueInfo& output : graph.GetOutputs()) draft.add_output(output);
  const auto keep = [](void* all, int node, int part, const char* cause) {
    Verdict& verdict = static_cast<Verdict*>(all)[node];
    if (verdict.cause.empty()) verdict = {part, cause};
  };
  check(cj_model_partition(draft.model().handle(), takes_all ? 1 : 0, keep, verdicts.data()));
  return verdicts;
}

}  // namespace

Provider::Provider(const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{api_version}, settings_{Ort::Logger(logger)} {
  constexpr std::string_view prefix = "ep.convjitexecutionprovider.";
  for (const auto& [entry, value] : entries_of(options)) {
    saves_parts_ |= entry == "ep.context_enable" && value == "1";
    if (!entry.starts_with(prefix)) continue;
    const std::string key = entry.substr(prefix.size());
    if (key == "db") {
      log(settings_.logger, ORT_LOGGING_LEVEL_WARNING, convjit::load_records(value));
    } else if (key == "take") {
      if (value != "all" && value != "gains")
        throw convjit::Error(CJ_INVALID, "take=" + value + " is neither all nor gains");
      settings_.takes_all = value == "all";
    } else {
      settings_.options.append(" ").append(key).append("=").append(value);
      settings_.has_threads |= key == "threads";
    }
  }
  check_options(settings_.options);

  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count, OrtNodeComputeInfo** parts,
               OrtNode**) noexcept {
    return guarded([&] {
      static_cast<Provider*>(self)->has_parts_ = true;
      std::vector<std::unique_ptr<Part>> made(count);
      for (size_t i = 0; i < count; ++i)
        made[i] = std::make_unique<Part>(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]),
                                         static_cast<Provider*>(self)->settings_);
      for (size_t i = 0; i < count; ++i) parts[i] = made[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** parts, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Part*>(parts[i]);
  };
}

void Provider::claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* support) const {
  if (saves_parts_)
    return log(settings_.logger, ORT_LOGGING_LEVEL_WARNING,
               "convjit cannot save its code in a model, so with ep.context_enable it takes no nodes");
  if (reuses_fused_names && (has_parts_ || is_nested(graph)))
    return log(settings_.logger, ORT_LOGGING_LEVEL_VERBOSE,
               "before ONNX Runtime 1.24.4, convjit takes parts of only one graph");
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  std::vector<Verdict> verdicts;
  try {
    verdicts = verdicts_on(graph, nodes, settings_.takes_all);
  } catch (const std::exception& error) {
    return log(settings_.logger, ORT_LOGGING_LEVEL_WARNING,
               std::string("convjit leaves the whole graph: ") + error.what());
  }
  std::map<int, std::vector<const OrtNode*>> parts;
  size_t taken = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto& [part, cause] = verdicts[i];
    const std::string title = title_of(nodes[i]);
    log(settings_.logger, ORT_LOGGING_LEVEL_VERBOSE,
        part < 0 ? std::string("convjit leaves ").append(title).append(": ").append(cause)
                 : "convjit takes " + title + " in part " + std::to_string(part));
    if (part >= 0) parts[part].push_back(nodes[i]);
    taken += part >= 0 ? 1 : 0;
  }
  log(settings_.logger, ORT_LOGGING_LEVEL_INFO,
      "convjit takes " + std::to_string(taken) + " of " + std::to_string(nodes.size()) +
          " nodes; parts: " + std::to_string(parts.size()));
  // Only a run shows the values that SessionOptions::AddInitializer has replaced, so the constants stay as inputs.
  const OrtNodeFusionOptions fusion{.ort_version_supported = api_version, .drop_constant_initializers = false};
  for (const auto& [number, members] : parts)
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, members.data(), members.size(), &fusion));
}

}  // namespace cj::ort
