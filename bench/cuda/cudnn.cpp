#include "bench/cuda/cudnn.h"

#include <cudnn.h>

#include <algorithm>

#include "templates/conv/problem.h"
#include "templates/pool/problem.h"

namespace cj::bench {
namespace {

using Numbers = std::vector<int64_t>;
using Ways = std::vector<std::function<void()>>;
constexpr float one = 1, zero = 0;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(Fault::device, "cuDNN: {}", cudnnGetErrorString(status));
}

template <class Handle>
auto owned(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)) {
  Handle handle = nullptr;
  check(create(&handle));
  return std::shared_ptr<std::remove_pointer_t<Handle>>(handle, destroy);
}

cudnnHandle_t library() {
  static const auto* const only = new auto(owned(cudnnCreate, cudnnDestroy));
  return only->get();
}

constexpr int64_t workspace_bytes = int64_t{1} << 31;
void* workspace() {
  static void* const only = cuda::allocate(cuda::Device::numbered(0), workspace_bytes);
  return only;
}

/// An object of cuDNN's graph interface. The older interface's search misses the fastest kernels on some layers.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle));
    handle_ = {handle, cudnnBackendDestroyDescriptor};
  }

  cudnnBackendDescriptor_t handle() const { return handle_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> values) {
    check(cudnnBackendSetAttribute(handle(), name, type, std::ssize(values), static_cast<void*>(values.data())));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector{value});
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Numbers& numbers) {
    return set(name, CUDNN_TYPE_INT64, numbers);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.handle());
  }
  Descriptor& finished() {
    check(cudnnBackendFinalize(handle()));
    return *this;
  }

  /// It overwrites `values`, and drops those that are left over.
  template <class T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> values) const {
    int64_t count = 0;
    check(
        cudnnBackendGetAttribute(handle(), name, type, std::ssize(values), &count, static_cast<void*>(values.data())));
    values.resize(std::min(count, std::ssize(values)));
    return values;
  }
  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                size_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> handles(most);
    for (cudnnBackendDescriptor_t& handle : handles) handle = parts.emplace_back(type).handle();
    parts.erase(parts.begin() + std::ssize(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles)), parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;  // which must outlive it
  std::shared_ptr<void> handle_;
};

// cuDNN wants two or three spatial axes.
struct Describer {
  template <class Number>
  Numbers along_axes(const Number& number_for) const {
    Numbers numbers;
    for (int d = rank - axes; d < rank; ++d) numbers.push_back(number_for(d));
    return numbers;
  }
  Numbers shape(const Layout& layout) const { return with_given_axes(layout.extents, axes); }

  /// Its letter is its number in a run.
  Descriptor tensor(const Layout& layout, char letter) const {
    const Numbers extents = shape(layout);
    Numbers strides(extents.size(), 1);
    int64_t stride = is_channels_last ? extents[1] : 1;
    for (int d = axes + 1; d >= 0; --d) {
      if (d != 1 || !is_channels_last) strides[d] = std::exchange(stride, stride * extents[d]);
    }
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Numbers{letter})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Numbers{32})
        .finished();
  }

  int axes;
  bool is_channels_last;
  cudnnDataType_t type;
};

Descriptor graph_of(const conv::Convolution& conv, const Describer& describe) {
  const auto each = [&](int64_t Axis::* field) {
    return describe.along_axes([&](int d) { return conv.window[d].*field; });
  };
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Numbers{describe.axes})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, each(&Axis::pad))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, each(&Axis::pad))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, each(&Axis::dilation))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, each(&Axis::stride))
          .finished();
  // Each pass has its own names for alpha, beta, the window, w, x and y, which are numbered in that order.
  const auto [type, first] =
      conv.result == conv::Result::y   ? std::pair{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA}
      : conv.result == conv::Result::x ? std::pair{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA}
                                       : std::pair{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA};
  const auto name = [first = first](int place) { return static_cast<cudnnBackendAttributeName_t>(first + place); };
  const Descriptor operation = Descriptor(type)
                                   .set(name(0), CUDNN_TYPE_FLOAT, one)
                                   .set(name(1), CUDNN_TYPE_FLOAT, zero)
                                   .set(name(2), window)
                                   .set(name(3), describe.tensor(conv.w, 'w'))
                                   .set(name(4), describe.tensor(conv.x, 'x'))
                                   .set(name(5), describe.tensor(conv.y, 'y'))
                                   .finished();
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, library())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .finished();
}

/// As in PyTorch, no plan may narrow its inputs, and exact f32 keeps off the tensor cores.
bool is_allowed(const Descriptor& configuration, bool is_exact) {
  const Descriptor engine = configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  return std::ranges::none_of(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                         std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT)),
                              [&](cudnnBackendNumericalNote_t note) {
                                return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                                       (is_exact && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
                              });
}

Ways convolution(const conv::Convolution& conv, const Describer& describe, void* x, void* w, void* y) {
  constexpr size_t most_plans = 16;  // PyTorch's search tries 10
  const bool is_exact = conv.stored == ir::Scalar::f32 && conv.math != conv::Math::tf32;
  const Descriptor graph = graph_of(conv, describe);
  const Descriptor arguments =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Numbers{'x', 'w', 'y'})
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::vector{x, w, y})
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace())
          .finished();
  Ways ways;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const Descriptor ranking = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .finished();
    for (const Descriptor& configuration :
         ranking.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 256)) {
      if (ways.size() == most_plans || !is_allowed(configuration, is_exact)) continue;
      const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                  .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, library())
                                  .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (cudnnBackendFinalize(plan.handle()) == CUDNN_STATUS_SUCCESS &&
          plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Numbers(1)).at(0) <= workspace_bytes)
        ways.emplace_back([=] { check(cudnnBackendExecute(library(), plan.handle(), arguments.handle())); });
    }
  }
  return ways;
}

// Its backward pass of max pooling reads x and y in place of indices, and so is another computation.
Ways pooling(const pool::Pooling& pool, const Describer& describe, void* large, void* small) {
  if (pool.kind == pool::Kind::norm || (pool.kind == pool::Kind::max && pool.is_backward) ||
      std::ranges::any_of(pool.bins, &Bins::is_uneven))
    return {};
  const auto narrow = [](const Numbers& numbers) { return std::vector<int>(numbers.begin(), numbers.end()); };
  const auto tensor = [&](const Layout& layout) {
    auto described = owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check(cudnnSetTensorNdDescriptorEx(described.get(),
                                       describe.is_channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, describe.type,
                                       describe.axes + 2, narrow(describe.shape(layout)).data()));
    return described;
  };
  const auto inputs = tensor(pool.large), outputs = tensor(pool.small);
  const auto window = owned(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  const auto each = [&](int64_t Axis::* field) {
    return narrow(describe.along_axes([&](int d) { return pool.bins[d].axis.*field; }));
  };
  const cudnnPoolingMode_t mode = pool.kind == pool::Kind::max     ? CUDNN_POOLING_MAX
                                  : pool.divisor == Divisor::valid ? CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
                                                                   : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
  check(cudnnSetPoolingNdDescriptor(window.get(), mode, CUDNN_PROPAGATE_NAN, describe.axes, each(&Axis::kernel).data(),
                                    each(&Axis::pad).data(), each(&Axis::stride).data()));
  return {[=, is_backward = pool.is_backward] {
    check(is_backward
              ? cudnnPoolingBackward(library(), window.get(), &one, nullptr, nullptr, outputs.get(), small, nullptr,
                                     nullptr, &zero, inputs.get(), large)
              : cudnnPoolingForward(library(), window.get(), &one, inputs.get(), large, &zero, outputs.get(), small));
  }};
}

}  // namespace

Ways cudnn_ways(const Problem& problem, const Operands& operands, void* stream) {
  check(cudnnSetStream(library(), static_cast<cudaStream_t>(stream)));
  const Argument& first = problem.arguments().front();
  if (first.scalar == ir::Scalar::f64) return {};  // its factors and sums would have to be doubles too
  const Describer describe{std::max(static_cast<int>(first.shape.size()) - 2, 2),
                           problem.canonical().find("layout=nhwc") != std::string::npos,
                           std::array{CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF,
                                      CUDNN_DATA_BFLOAT16}[static_cast<int>(first.scalar)]};
  const auto pointer = [&](std::string_view name) { return operands.pointer(name); };
  if (const auto* conv = dynamic_cast<const conv::ConvolutionProblem*>(&problem))
    return convolution(conv->conv, describe, pointer(conv->x_name), pointer(conv->w_name), pointer(conv->y_name));
  const pool::Pooling& pool = dynamic_cast<const pool::PoolingProblem&>(problem).pool;
  return pooling(pool, describe, pointer(pool.is_backward ? "dx" : "x"), pointer(pool.is_backward ? "dy" : "y"));
}

std::string cudnn_version() { return fmt::format("cuDNN {}", cudnnGetVersion()); }

}  // namespace cj::bench
