#include "bench/cuda/cudnn.h"

#include <cudnn.h>

#include <algorithm>

#include "templates/conv/problem.h"
#include "templates/pool/problem.h"

namespace cj::bench {
namespace {

using Numbers = std::vector<int>;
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

constexpr size_t workspace_bytes = size_t{1} << 31;
void* workspace() {
  static void* const only = cuda::allocate(cuda::Device::numbered(0), workspace_bytes);
  return only;
}

// cuDNN wants two or three spatial axes.
struct Describer {
  template <class Number>
  Numbers along_axes(const Number& number_for) const {
    Numbers numbers;
    for (int d = rank - axes; d < rank; ++d) numbers.push_back(static_cast<int>(number_for(d)));
    return numbers;
  }
  Numbers shape(const Layout& layout) const {
    const std::vector<int64_t> extents = with_given_axes(layout.extents, axes);
    return {extents.begin(), extents.end()};
  }
  auto tensor(const Layout& layout) const {
    auto described = owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check(cudnnSetTensorNdDescriptorEx(described.get(), format, type, axes + 2, shape(layout).data()));
    return described;
  }

  int axes;
  cudnnTensorFormat_t format;
  cudnnDataType_t type;
};

/// `find` times the algorithms and sorts them.
template <class Result, class Find, class Run>
std::function<void()> fastest(cudnnConvolutionDescriptor_t window, bool is_exact, const Find& find, const Run& run) {
  std::array<Result, 16> results{};
  int count = 0;
  check(find(static_cast<int>(results.size()), &count, results.data()));
  const Result best = results[0];
  if (count == 0 || best.status != CUDNN_STATUS_SUCCESS) return {};
  check(cudnnSetConvolutionMathType(window, is_exact ? CUDNN_FMA_MATH : best.mathType));
  return [=] { check(run(best.algo)); };
}

std::function<void()> convolution(const conv::ConvolutionProblem& problem, const Describer& describe, void* x, void* w,
                                  void* y) {
  const conv::Convolution& conv = problem.conv;
  const auto inputs = describe.tensor(conv.x), outputs = describe.tensor(conv.y);
  const auto filters = owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  check(cudnnSetFilterNdDescriptor(filters.get(), describe.type, describe.format, describe.axes + 2,
                                   describe.shape(conv.w).data()));
  const auto window = owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  const auto each = [&](int64_t Axis::* field) {
    return describe.along_axes([&](int d) { return conv.window[d].*field; });
  };
  check(cudnnSetConvolutionNdDescriptor(window.get(), describe.axes, each(&Axis::pad).data(),
                                        each(&Axis::stride).data(), each(&Axis::dilation).data(),
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionGroupCount(window.get(), static_cast<int>(conv.groups)));
  const bool is_exact =
      conv.stored == ir::Scalar::f32 && conv.math != conv::Math::tf32;  // by default cuDNN would round to TF32
  check(cudnnSetConvolutionMathType(window.get(), is_exact ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH));

  // Each pass takes its operands, the window, and then its result.
  const auto way = [&]<class Result>(Result, auto find, auto run, auto first, void* a, auto second, void* b,
                                     auto result, void* c) {
    return fastest<Result>(
        window.get(), is_exact,
        [&](int most, int* count, Result* found) {
          return find(library(), first.get(), a, second.get(), b, window.get(), result.get(), c, most, count, found,
                      workspace(), workspace_bytes);
        },
        [=](auto algorithm) {
          return run(library(), &one, first.get(), a, second.get(), b, window.get(), algorithm, workspace(),
                     workspace_bytes, &zero, result.get(), c);
        });
  };
  if (problem.conv.result == conv::Result::y)
    return way(cudnnConvolutionFwdAlgoPerf_t{}, cudnnFindConvolutionForwardAlgorithmEx, cudnnConvolutionForward, inputs,
               x, filters, w, outputs, y);
  if (problem.conv.result == conv::Result::x)
    return way(cudnnConvolutionBwdDataAlgoPerf_t{}, cudnnFindConvolutionBackwardDataAlgorithmEx,
               cudnnConvolutionBackwardData, filters, w, outputs, y, inputs, x);
  return way(cudnnConvolutionBwdFilterAlgoPerf_t{}, cudnnFindConvolutionBackwardFilterAlgorithmEx,
             cudnnConvolutionBackwardFilter, inputs, x, outputs, y, filters, w);
}

// Its backward pass of max pooling reads x and y in place of indices, and so is another computation.
std::function<void()> pooling(const pool::Pooling& pool, const Describer& describe, void* large, void* small) {
  if (pool.kind == pool::Kind::norm || (pool.kind == pool::Kind::max && pool.is_backward) ||
      std::ranges::any_of(pool.bins, &Bins::is_uneven))
    return {};
  const auto inputs = describe.tensor(pool.large), outputs = describe.tensor(pool.small);
  const auto window = owned(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  const auto each = [&](int64_t Axis::* field) {
    return describe.along_axes([&](int d) { return pool.bins[d].axis.*field; });
  };
  const cudnnPoolingMode_t mode = pool.kind == pool::Kind::max     ? CUDNN_POOLING_MAX
                                  : pool.divisor == Divisor::valid ? CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING
                                                                   : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
  check(cudnnSetPoolingNdDescriptor(window.get(), mode, CUDNN_PROPAGATE_NAN, describe.axes, each(&Axis::kernel).data(),
                                    each(&Axis::pad).data(), each(&Axis::stride).data()));
  return [=, is_backward = pool.is_backward] {
    check(is_backward
              ? cudnnPoolingBackward(library(), window.get(), &one, nullptr, nullptr, outputs.get(), small, nullptr,
                                     nullptr, &zero, inputs.get(), large)
              : cudnnPoolingForward(library(), window.get(), &one, inputs.get(), large, &zero, outputs.get(), small));
  };
}

}  // namespace

std::function<void()> cudnn_way(const Problem& problem, const Operands& operands, void* stream) {
  check(cudnnSetStream(library(), static_cast<cudaStream_t>(stream)));
  const Argument& first = problem.arguments().front();
  if (first.scalar == ir::Scalar::f64) return {};  // its factors and sums would have to be doubles too
  const Describer describe{
      std::max(static_cast<int>(first.shape.size()) - 2, 2),
      problem.canonical().find("layout=nhwc") == std::string::npos ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC,
      std::array{CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF,
                 CUDNN_DATA_BFLOAT16}[static_cast<int>(first.scalar)]};
  const auto pointer = [&](std::string_view name) { return operands.pointer(name); };
  if (const auto* conv = dynamic_cast<const conv::ConvolutionProblem*>(&problem))
    return convolution(*conv, describe, pointer(conv->x_name), pointer(conv->w_name), pointer(conv->y_name));
  const pool::Pooling& pool = dynamic_cast<const pool::PoolingProblem&>(problem).pool;
  return pooling(pool, describe, pointer(pool.is_backward ? "dx" : "x"), pointer(pool.is_backward ? "dy" : "y"));
}

std::string cudnn_version() { return fmt::format("cuDNN {}", cudnnGetVersion()); }

}  // namespace cj::bench
