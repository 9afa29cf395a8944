#pragma once

#include "runtime/onnx/wire.h"
#include "templates/graph/array.h"

namespace cj::onnx {

/// A TensorProto, whose data may still be in another file.
class StoredTensor {
 public:
  explicit StoredTensor(Message message);

  const std::string& name() const { return name_; }
  /// External data must lie in `folder` or below it.
  graph::Array read(const std::optional<std::string>& folder) const;

 private:
  void add_external_key(Message entry);
  std::string external_bytes(const std::optional<std::string>& folder, int64_t count) const;

  std::string name_;
  int64_t type_ = 0;
  graph::Shape shape_;
  std::string_view raw_;
  std::string reals_;
  std::vector<int64_t> integers_;
  bool is_external_ = false;
  std::string location_, offset_, length_;
};

}  // namespace cj::onnx
