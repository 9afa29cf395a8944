// Models that are built node by node. tests/python has those that come from ONNX's files.
#include <convjit/model.hpp>
#include <cstring>
#include <thread>

#include "tests/host/allocations.h"
#include "tests/runtime/throws.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;
using Floats = std::vector<float>;
using Names = std::vector<const char*>;

class ModelApi : public ::testing::Test {
 protected:
  static cj_model* created() {
    cj_model* handle = nullptr;
    check(cj_model_create(21, &handle));
    return handle;
  }
  static void check(cj_status status) { convjit::detail::check(status); }
  static cj_shape shape_of(const std::vector<int64_t>& extents) {
    return {static_cast<int>(extents.size()), extents.data()};
  }

  void input(const char* name, const std::vector<int64_t>& shape, cj_role role = CJ_ROLE_INPUT) const {
    check(cj_model_add_input(model_.handle(), name, CJ_TYPE_F32, shape_of(shape), role));
  }
  void constant(const char* name, const std::vector<int64_t>& shape, const Floats& numbers) const {
    check(cj_model_add_constant(model_.handle(), name, CJ_TYPE_F32, shape_of(shape), numbers.data()));
  }
  void node(const char* op, const Names& inputs, const char* output, const char* attributes = nullptr) const {
    check(
        cj_model_add_node(model_.handle(), op, inputs.data(), static_cast<int>(inputs.size()), &output, 1, attributes));
  }

  /// y[i] = leaky_relu(scale * (w[0] * x[i - 1] + w[1] * x[i])), for any length.
  void build(bool has_constant_inputs) const {
    input("x", {1, 1, -1});
    has_constant_inputs ? input("w", {1, 1, 2}, CJ_ROLE_CONSTANT) : constant("w", {1, 1, 2}, {10, 1});
    has_constant_inputs ? input("scale", {}, CJ_ROLE_CONSTANT) : constant("scale", {}, {2});
    node("LeakyRelu", {"scaled"}, "y", "alpha=0.5");
    node("Conv", {"x", "w", nullptr}, "sums", "pads=1,0 auto_pad=NOTSET");
    node("Mul", {"sums", "scale"}, "scaled");
    check(cj_model_add_output(model_.handle(), "y"));
  }

  static Floats run(const convjit::Kernel& kernel, const Floats& x) {
    Floats y(x.size());
    kernel.run(std::array<const void*, 1>{x.data()}, std::array<void*, 1>{y.data()});
    return y;
  }

  convjit::Model model_{created()};
};

TEST_F(ModelApi, IsAKernelLikeAnyOtherWhichOutlivesIt) {
  build(false);
  EXPECT_THAT(model_.inputs(), ElementsAre("x"));
  const convjit::Kernel kernel = model_.compile({{1, 1, 3}});
  model_ = convjit::Model(nullptr);
  EXPECT_THAT(kernel.shape("y"), ElementsAre(1, 1, 3));
  EXPECT_THAT(run(kernel, {1, 2, -30}), ElementsAre(2, 24, -10));

  Floats x{1, 2, 3}, y(3);
  convjit::Buffer packed(kernel.bytes("packed")), scratch(kernel.bytes("scratch"));
  const std::array<void*, 4> arguments{x.data(), y.data(), packed.data(), scratch.data()};
  std::memset(packed.data(), 0, packed.size());
  EXPECT_EQ(cj_run(kernel.handle(), arguments.data(), nullptr), CJ_INVALID);
  check(cj_prepare(kernel.handle(), arguments.data(), nullptr));
  check(cj_run(kernel.handle(), arguments.data(), nullptr));
  EXPECT_THAT(y, ElementsAre(2, 24, 46));
  EXPECT_THAT([&] { kernel.run(std::array<const void*, 1>{x.data()}, std::array<void*, 1>{x.data()}); },
              throws("overlap"));
  EXPECT_THAT([&] { kernel.run({}, std::array<void*, 2>{x.data(), y.data()}); }, throws("another number of inputs"));
}

TEST_F(ModelApi, ConstantInputsAreFoldedAgainWithoutCompiling) {
  build(true);
  const convjit::Kernel kernel = model_.compile({{1, 1, 3}, {1, 1, 2}, {}});
  Floats x{1, 2, 3}, w{10, 1}, y(3);
  convjit::Buffer packed(kernel.bytes("packed"));
  for (float scale : {1.0F, 3.0F}) {
    check(cj_prepare(kernel.handle(), std::array<void*, 6>{nullptr, w.data(), &scale, nullptr, packed.data()}.data(),
                     nullptr));
    check(cj_run(kernel.handle(), std::array<void*, 6>{x.data(), nullptr, nullptr, y.data(), packed.data()}.data(),
                 nullptr));
    EXPECT_THAT(y, ElementsAre(scale, 12 * scale, 23 * scale));
  }
  EXPECT_EQ(cj_run(kernel.handle(), std::array<void*, 6>{x.data(), nullptr, nullptr, y.data()}.data(), nullptr),
            CJ_INVALID);
  EXPECT_THAT(cj_last_error(), HasSubstr("'packed' is null"));
}

TEST_F(ModelApi, AWarmCallAllocatesNothing) {
  build(false);
  const convjit::Kernel kernel = model_.compile({{1, 1, 1000}}, "threads=1");
  Floats x(1000, 1), y(1000);
  const auto calls = [&](int count) {
    return allocations_in([&] {
      for (int i = 0; i < count; ++i) kernel.run(std::array<const void*, 1>{x.data()}, std::array<void*, 1>{y.data()});
    });
  };
  calls(1);
  EXPECT_EQ(calls(5), calls(1));
  EXPECT_EQ(y.back(), 22);
}

TEST_F(ModelApi, ThreadsCompileAndRunItAtOnce) {
  build(false);
  std::vector<std::jthread> threads;
  for (int64_t length = 2; length < 10; ++length)
    threads.emplace_back(
        [&, length] { EXPECT_EQ(run(model_.compile({{1, 1, length}}), Floats(length, 1)).back(), 22); });
}

TEST_F(ModelApi, APartitionGoesAroundForeignNodes) {
  input("x", {1, 1, -1}, CJ_ROLE_INPUT);
  node("Relu", {"x"}, "a", "");
  node("Foreign", {"a"}, "b", "");
  node("Add", {"a", "b"}, "c", "");
  node("Neg", {"unknown"}, "d", "");
  const std::array<int64_t, 3> shape{1, 1, -1};
  ASSERT_EQ(cj_model_declare(model_.handle(), "b", CJ_TYPE_F32, {3, shape.data()}), CJ_SUCCESS);
  ASSERT_EQ(cj_model_add_output(model_.handle(), "c"), CJ_SUCCESS);
  const auto verdicts = [&](int takes_all) {
    std::vector<std::string> all;
    const auto keep = [](void* list, int, int part, const char* cause) {
      static_cast<decltype(all)*>(list)->push_back(part < 0 ? cause : std::to_string(part));
    };
    EXPECT_EQ(cj_model_partition(model_.handle(), takes_all, keep, &all), CJ_SUCCESS);
    return all;
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(verdicts(1), ::testing::ElementsAre("0", HasSubstr("not supported"), "1", HasSubstr("unknown")));
  EXPECT_THAT(verdicts(0).front(), HasSubstr("too little work"));
  EXPECT_EQ(cj_model_partition(model_.handle(), 0, nullptr, nullptr), CJ_INVALID);
  node("Relu", {"x"}, "unknown", "");
  EXPECT_EQ(cj_model_partition(model_.handle(), 0, [](void*, int, int, const char*) {}, nullptr), CJ_INVALID);
}

TEST_F(ModelApi, BadCallsAreNamed) {
  for (const auto& [attributes, message] :
       {std::pair{"axis", "not name=value"}, {"axis=1 axis=2", "given twice"}, {"pads=1;2", "joined by commas"}})
    EXPECT_THAT(([&, text = attributes] { node("Concat", {"x"}, "z", text); }), throws(message));
  EXPECT_THAT([&] { input("x", {}, CJ_ROLE_OUTPUT); }, throws("role"));
  EXPECT_THAT([&] { model_.compile(); }, throws("no output"));
  build(false);
  EXPECT_THAT([&] { constant("w", {}, {1}); }, throws("two tensors named 'w'"));
  EXPECT_THAT([&] { model_.compile(); }, throws("leaves the shape of its input 'x' open"));
  EXPECT_THAT([&] { model_.compile({{1, 2, 3}}); }, throws("but the model takes (1, 1, any)"));
  EXPECT_THAT([&] { model_.compile({{1, 1, 3}}, "schedule=plain:terms=1"); },
              throws("a model's schedule is strips:rows=N"));
  EXPECT_THAT([&] { input("late", {}); }, throws("cannot change"));
  EXPECT_THAT([] { convjit::Model::read("absent.onnx"); }, throws("cannot read 'absent.onnx'"));
  EXPECT_EQ(cj_model_input_name(model_.handle(), 1), nullptr);
  EXPECT_EQ(cj_model_input_count(nullptr), -1);
}

}  // namespace
}  // namespace cj::test
