// The provider of one session. It claims parts of the session's graphs, and makes a node of each.
#pragma once

#include "runtime/bindings/onnxruntime/part.h"

namespace cj::ort {

class Provider : public OrtEp {
 public:
  /// Throws if an option is wrong.
  Provider(const OrtSessionOptions* options, const OrtLogger* logger);

  /// Before 1.24.4, ONNX Runtime gives one name to the first parts of any two graphs, and then refuses the session.
  static inline bool reuses_fused_names = false;

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* support) const;

  Settings settings_;
  bool has_parts_ = false, saves_parts_ = false;
};

}  // namespace cj::ort
