// Reads ONNX's files, which may be damaged or hostile.
#pragma once

#include "templates/graph/model.h"

namespace cj::onnx {

/// The model is sorted, and its local functions are inlined. Without a folder it may have no external data.
graph::Model parse_model(std::string_view bytes, const std::optional<std::string>& folder);
graph::Model read_model(const std::string& path);

}  // namespace cj::onnx
