// The commands, where their subject is an ONNX file.
#pragma once

#include "runtime/jit/model.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/report.h"
#include "runtime/tools/import/onnx.h"

namespace cj::cli {

bool names_model(const Request& request);

/// The request's model, with the shapes of its inputs: from `--in`, from `--shape`, or as it declares them.
struct OpenModel {
  explicit OpenModel(const Request& request);

  /// Throws if any of its nodes cannot run.
  Network network() const { return Network(model); }
  /// It says on standard error what it skips.
  importing::ModelLayers layers(const Options& options) const;

  const graph::Model model;
  std::vector<graph::Shape> shapes;
};

/// Prints the problems, unless the request is for JSON. Returns that in any case.
Json list_problems(const std::vector<ListedProblem>& all, const Request& request);
int import_model(const Request& request);
int bench_model(const Request& request);
/// As a list, or in Graphviz's language.
std::string spell_layers(const ModelParts& parts, bool is_graphviz);

}  // namespace cj::cli
