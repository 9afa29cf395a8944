// convjit's C++ API, a header over the C API.
#pragma once

#include <chrono>
#include <convjit/memory.hpp>
#include <vector>

namespace convjit {

/// A tensor with `format=csr`.
struct Csr {
  const std::int64_t* offsets = nullptr;
  const std::int32_t* columns = nullptr;
  const void* values = nullptr;
};

/// A call's arguments, by name. Those that the call does not use stay null.
struct Arguments {
  const void* x = nullptr;
  const void* w = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;
  const void* dy = nullptr;
  Csr x_csr{}, w_csr{}, dy_csr{};
  const void* slopes = nullptr;
  const std::uint64_t* seed = nullptr;
  const float* keep = nullptr;
  void* y = nullptr;
  void* dx = nullptr;
  void* dw = nullptr;
  void* dbias = nullptr;
  void* dslopes = nullptr;
  const void* indices = nullptr;  // the forward pass writes them
  std::int64_t* nonzeros = nullptr;
  const void* packed = nullptr;
  void* scratch = nullptr;
  const void *x1 = nullptr, *x2 = nullptr, *x3 = nullptr, *x4 = nullptr;  // of a prologue
};

/// Copies share their code. Any number of threads may run it at once.
class Kernel {
 public:
  // A template, so that a list of designated initializers can only mean a `Conv`.
  template <std::convertible_to<std::string_view> Text>
  explicit Kernel(const Text& text, const std::string& options = "") {
    cj_kernel* compiled = nullptr;
    check(cj_compile(detail::text_of(text).c_str(), detail::text_of(options).c_str(), &compiled));
    handle_ = {compiled, cj_release};
  }
  template <std::convertible_to<std::string_view> Text, std::same_as<Options> Typed = Options>
  Kernel(const Text& text, const Typed& options) : Kernel(text, to_string(options)) {}
  explicit Kernel(const Conv& conv, const Options& options = {}) : Kernel(to_string(conv), to_string(options)) {}

  template <class Descriptor>
    requires requires(Descriptor descriptor) { descriptor.input; }
  explicit Kernel(const Descriptor& descriptor, const Options& options = {})
      : Kernel(to_string(descriptor), to_string(options)) {}

  const cj_kernel* handle() const { return handle_.get(); }
  std::string_view problem() const { return text(cj_kernel_problem(handle())); }
  std::string_view schedule() const { return text(cj_kernel_schedule(handle())); }
  std::string_view origin() const { return text(cj_kernel_origin(handle())); }
  std::string_view backend() const { return text(cj_kernel_backend(handle())); }
  std::uint64_t packed_id() const { return cj_packed_id(handle()); }

  /// -1 for the CPU.
  int device() const { return cj_kernel_device(handle()); }

  std::size_t bytes(const char* argument) const { return cj_argument_bytes(handle(), index(argument)); }
  std::span<const std::int64_t> shape(const char* argument) const {
    const int number = index(argument);
    return {cj_argument_shape(handle(), number), static_cast<std::size_t>(cj_argument_rank(handle(), number))};
  }
  std::span<const std::int64_t> strides(const char* argument) const {
    return {cj_argument_strides(handle(), index(argument)), shape(argument).size()};
  }

  /// Returns `packed`, for a kernel whose filter is constant.
  Buffer prepare(Arguments arguments, const cj_execution* how = nullptr) const {
    if (device() >= 0) throw Error(CJ_INVALID, "this kernel takes device memory; call prepare_on_device");
    Buffer packed(bytes("packed"));
    prepare_into(packed.data(), arguments, how);
    return packed;
  }
  /// The same for a kernel on a GPU.
  DeviceBuffer prepare_on_device(Arguments arguments, const cj_execution* how = nullptr) const {
    if (device() < 0) throw Error(CJ_INVALID, "this kernel takes host memory; call prepare");
    DeviceBuffer packed(bytes("packed"), device());
    prepare_into(packed.data(), arguments, how);
    return packed;
  }
  /// Fills memory that the caller has.
  void prepare_into(void* packed, Arguments arguments, const cj_execution* how = nullptr) const {
    arguments.packed = packed;
    check(cj_prepare(handle(), in_order(arguments).data(), how));
  }
  void run(const Arguments& arguments, const cj_execution* how = nullptr) const {
    check(cj_run(handle(), in_order(arguments).data(), how));
  }
  /// For a model's kernel, with its tensors in order. It brings its own `packed` and `scratch`.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs,
           const cj_execution* how = nullptr) const {
    const std::size_t count = cj_argument_count(handle()), given = inputs.size();
    if (given + outputs.size() + 2 != count || cj_argument_role(handle(), static_cast<int>(given)) != CJ_ROLE_OUTPUT ||
        (given > 0 && cj_argument_role(handle(), static_cast<int>(given) - 1) == CJ_ROLE_OUTPUT))
      throw Error(CJ_INVALID, "the model has another number of inputs or of outputs");
    std::array<void*, argument_names> few{};
    std::vector<void*> many(count > few.size() ? count : 0);
    void** const all = many.empty() ? few.data() : many.data();
    for (std::size_t i = 0; i < given + outputs.size(); ++i)
      all[i] = i < given ? const_cast<void*>(inputs[i]) : outputs[i - given];
    check(cj_run(handle(), all, how));
  }

 private:
  friend class Model;
  static constexpr std::size_t argument_names = 30;

  struct Adopted {
    cj_kernel* handle;
  };
  Kernel(Adopted kernel, std::nullptr_t, std::nullptr_t) : handle_(kernel.handle, cj_release) {}

  static void check(cj_status status) { detail::check(status); }
  static std::string_view text(const char* answer) {
    check(answer ? CJ_SUCCESS : CJ_INVALID);
    return answer;
  }
  int index(const char* argument) const {
    const int number = cj_argument_index(handle(), argument);
    check(number < 0 ? CJ_INVALID : CJ_SUCCESS);
    return number;
  }

  /// Throws if given an argument that the problem lacks, which would otherwise be ignored.
  std::array<void*, argument_names> in_order(const Arguments& given) const {
    const std::array<std::pair<const char*, const void*>, argument_names> named{{
        {"x", given.x},
        {"w", given.w},
        {"bias", given.bias},
        {"residual", given.residual},
        {"dy", given.dy},
        {"y", given.y},
        {"dx", given.dx},
        {"dw", given.dw},
        {"dbias", given.dbias},
        {"indices", given.indices},
        {"slopes", given.slopes},
        {"dslopes", given.dslopes},
        {"seed", given.seed},
        {"keep", given.keep},
        {"nonzeros", given.nonzeros},
        {"x.offsets", given.x_csr.offsets},
        {"x.columns", given.x_csr.columns},
        {"x.values", given.x_csr.values},
        {"w.offsets", given.w_csr.offsets},
        {"w.columns", given.w_csr.columns},
        {"w.values", given.w_csr.values},
        {"dy.offsets", given.dy_csr.offsets},
        {"dy.columns", given.dy_csr.columns},
        {"dy.values", given.dy_csr.values},
        {"packed", given.packed},
        {"scratch", given.scratch},
        {"x1", given.x1},
        {"x2", given.x2},
        {"x3", given.x3},
        {"x4", given.x4},
    }};
    std::array<void*, argument_names> pointers{};
    for (const auto& [name, pointer] : named) {
      if (pointer) pointers[static_cast<std::size_t>(index(name))] = const_cast<void*>(pointer);
    }
    return pointers;
  }

  std::shared_ptr<cj_kernel> handle_;
};

// These two return notes on what they skipped, one to a line. Kernels that are made afterwards use the records.

inline std::string load_records(const std::string& path) {
  detail::check(cj_records_load(detail::text_of(path).c_str()));
  return cj_last_notes();
}

/// The problem and the options are text or descriptors. With a path, the record is also appended to that file.
template <class Problem = Conv, class Settings = Options>
std::string tune(const Problem& problem, std::chrono::duration<double> budget, const Settings& options = {},
                 const std::string& path = "") {
  detail::check(cj_tune(detail::text_of(problem).c_str(), detail::text_of(options).c_str(), budget.count(),
                        path.empty() ? nullptr : detail::text_of(path).c_str()));
  return cj_last_notes();
}

/// The same for the latest kernel that this thread made.
inline std::string last_notes() { return cj_last_notes(); }

inline void clear_records() { cj_records_clear(); }

inline void enable_statistics(bool is_on = true) { cj_statistics_enable(is_on ? 1 : 0); }
inline void reset_statistics() { cj_statistics_reset(); }
/// A copy of the figures as they are now.
inline std::shared_ptr<const cj_statistics> statistics() {
  const cj_statistics* copy = nullptr;
  detail::check(cj_statistics_read(&copy));
  return {copy, cj_statistics_release};
}
inline auto kernels_of(const cj_statistics& all) { return std::span(all.kernels, all.kernel_count); }
inline auto stages_of(const cj_kernel_statistics& kernel) { return std::span(kernel.stages, kernel.stage_count); }

}  // namespace convjit
