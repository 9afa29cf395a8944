// Whole models in C++.
#pragma once

#include <convjit/convjit.hpp>

namespace convjit {

/// Copies share the model. Any number of threads may compile it.
class Model {
 public:
  using Shape = std::vector<std::int64_t>;

  /// It takes over one that the C API has made.
  explicit Model(cj_model* handle) : handle_(handle, cj_model_release) {}

  static Model read(const std::string& path) {
    cj_model* model = nullptr;
    detail::check(cj_model_read(detail::text_of(path).c_str(), &model));
    return Model(model);
  }
  static Model parse(std::span<const std::byte> bytes) {
    cj_model* model = nullptr;
    detail::check(cj_model_parse(bytes.data(), bytes.size(), &model));
    return Model(model);
  }

  cj_model* handle() const { return handle_.get(); }
  std::vector<std::string> inputs() const { return names(cj_model_input_count, cj_model_input_name); }
  std::vector<std::string> outputs() const { return names(cj_model_output_count, cj_model_output_name); }

  /// With a shape for each input, or with none for those that the model declares.
  template <class Settings = Options>
  Kernel compile(const std::vector<Shape>& shapes = {}, const Settings& options = {}) const {
    if (!shapes.empty() && shapes.size() != inputs().size())
      throw Error(CJ_INVALID,
                  "the model has " + std::to_string(inputs().size()) + " inputs, and needs a shape for each");
    std::vector<cj_shape> given;
    given.reserve(shapes.size());
    for (const Shape& shape : shapes) given.push_back({static_cast<int>(shape.size()), shape.data()});
    cj_kernel* kernel = nullptr;
    detail::check(
        cj_model_compile(handle(), shapes.empty() ? nullptr : given.data(), detail::text_of(options).c_str(), &kernel));
    return {Kernel::Adopted{kernel}, nullptr, nullptr};
  }

 private:
  std::vector<std::string> names(int (*count)(const cj_model*), const char* (*name)(const cj_model*, int)) const {
    const int size = count(handle());
    detail::check(size < 0 ? CJ_INVALID : CJ_SUCCESS);
    std::vector<std::string> all(size);
    for (int i = 0; i < size; ++i) all[i] = name(handle(), i);
    return all;
  }

  std::shared_ptr<cj_model> handle_;
};

}  // namespace convjit
