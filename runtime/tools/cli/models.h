// The commands, where their subject is an ONNX file.
#pragma once

#include "runtime/jit/model.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/lists/problem_list.h"

namespace cj::cli {

bool names_model(const Request& request);

/// The request's model, with the shapes of its inputs: from `--in`, from `--shape`, or as it declares them.
struct OpenModel {
  explicit OpenModel(const Request& request);

  std::shared_ptr<const Kernel> compile(const Options& options) const;
  /// The problems that a run takes, and that have a text.
  std::vector<ListedProblem> problems(const Options& options) const;

  const Network network;
  std::vector<graph::Shape> shapes;
};

int bench_model(const Request& request);
/// As a list, or in Graphviz's language.
std::string spell_layers(const ModelParts& parts, bool is_graphviz);

}  // namespace cj::cli
