#include "templates/conv/problem.h"

#include "templates/conv/solvers/solvers.h"
#include "templates/conv/winograd/screen.h"
#include "templates/problem/signature.h"

namespace cj::conv {
namespace {

constexpr auto keys = std::to_array<std::string_view>(
    {"filters", "kernel", "stride",   "dilation", "pad",           "round",          "output_pad",
     "groups",  "bias",   "residual", "act",      "slope",         "math",           "w.constant",
     "y.type",  "x.zero", "y.zero",   "y.scale",  "residual.zero", "residual.scale", "prologue"});
enum Pass : size_t { forward, backward_data, backward_filter };
constexpr std::array<std::string_view, 3> passes{"forward", "backward_data", "backward_filter"};
constexpr std::array<std::string_view, 3> open_to_csr{"x", "dy", "w"};
constexpr std::array<std::string_view, 3> maths{"fast", "strict", "tf32"};

constexpr std::array<std::string_view, 4> output_names{"u8", "s8", "f32", "s32"};
constexpr std::array output_types{ir::Scalar::u8, ir::Scalar::s8, ir::Scalar::f32, ir::Scalar::i32};

int64_t parse_groups(const Signature& signature, int64_t filters) {
  const std::optional<Field> field = signature.fields.find("groups");
  const int64_t groups = field ? field->integer(1) : 1, channels = signature.input[dim::channel];
  if (!field) return groups;
  if (channels % groups != 0) {
    field->reject(
        fmt::format("does not divide the {} channels of input={}", channels, signature.fields.require("input").value));
  }
  if (filters % groups != 0) field->reject(fmt::format("does not divide filters={}", filters));
  return groups;
}

void reject_inapplicable(const Fields& fields, size_t pass, bool is_transposed) {
  fields.forbid(is_transposed ? "round" : "output_pad",
                is_transposed ? "applies only to conv" : "applies only to conv_transpose");
  if (is_transposed) fields.forbid("prologue", "applies only to conv");
  if (pass == backward_filter) fields.forbid("w.constant", "does not apply to pass=backward_filter");
  for (const std::string_view key : {"residual", "act", "slope", "prologue"}) {
    if (pass != forward) fields.forbid(key, "applies only to pass=forward");
  }
  for (const std::string_view key :
       {"residual.layout", "residual.strides", "residual.format", "residual.zero", "residual.scale"}) {
    if (!fields.flag("residual")) fields.forbid(key, "applies only with residual=1");
  }
}

/// However its padding is spelled. With `round=ceil`, the last window may hang over the end by less than a stride.
bool is_causal(const Axis& axis) {
  return axis.kernel > 1 && axis.pad == axis.reach(1) - 1 &&
         axis.reach(axis.output) - axis.pad - axis.input < axis.stride;
}

std::string spell_features(const ConvolutionProblem& problem) {
  const Convolution& conv = problem.conv;
  std::string text = Quantization{conv.stored, conv.zero}.spell("x");
  if (const ir::Scalar type = problem.output.scalar; type != conv.stored)
    text += fmt::format(" y.type={}", output_names.at(std::ranges::find(output_types, type) - output_types.begin()));
  if (conv.prologue) text += " prologue=" + conv.prologue.expression->spell();
  text += problem.output.spell("y") + (problem.has_bias ? " bias=1" : "");
  if (problem.has_residual) text += " residual=1" + problem.residual.spell("residual");
  text += spell_activation(problem.activation);
  if (conv.math != Math::fast) text += fmt::format(" math={}", maths[static_cast<int>(conv.math)]);
  return conv.is_filter_constant ? text + " w.constant=1" : text;
}

}  // namespace

ConvolutionProblem::ConvolutionProblem(Words words, bool is_transposed) {
  Signature signature(words, keys, passes, is_transposed ? Words() : open_to_csr, Signature::Types::also_8_bit);
  const Fields& fields = signature.fields;
  const size_t pass = signature.pass;
  reject_inapplicable(fields, pass, is_transposed);
  const int64_t filters = fields.require("filters").integer(1);
  conv = {.axes = signature.axes,
          .stored = signature.scalar,
          .scalar = ir::is_8_bit(signature.scalar) ? ir::Scalar::u32 : ir::arithmetic_of(signature.scalar),
          .groups = parse_groups(signature, filters),
          .window = parse_window(fields, signature.input, signature.axes,
                                 is_transposed ? WindowUse::transposed : WindowUse::convolution),
          .is_filter_constant = fields.flag("w.constant")};
  has_bias = fields.flag("bias") && pass != backward_data;
  has_residual = fields.flag("residual");
  activation = parse_activation(fields, signature.scalar);
  conv.math = fields.choice<Math>("math", maths);
  parse_quantization(signature);

  const Extents& input = signature.input;
  Extents outputs{input[dim::batch], filters};
  Extents w{is_transposed ? input[dim::channel] : filters,
            (is_transposed ? filters : input[dim::channel]) / conv.groups};
  for (int d = first_axis; d < rank; ++d) {
    w[d] = conv.window[d].kernel;
    conv.window[d].is_causal = pass == forward && !is_transposed && is_causal(conv.window[d]);
    outputs[d] = is_transposed ? conv.window[d].input : conv.window[d].output;
  }
  x_name = pass == backward_data ? "dx" : "x";
  w_name = pass == backward_filter ? "dw" : "w";
  y_name = pass == forward ? "y" : "dy";
  if (pass != backward_data) conv.x = signature.add_tensor(x_name, Role::input, input);
  if (pass != forward) conv.y = signature.add_tensor(y_name, Role::input, outputs);
  const Role w_role = pass == backward_filter ? Role::output : conv.is_filter_constant ? Role::constant : Role::input;
  conv.w = signature.add_tensor(w_name, w_role, w, conv.is_integer() ? ir::Scalar::s8 : conv.stored);
  conv.prologue = Prologue::parse(signature);
  if (has_bias) {
    signature.add_vector(pass == forward ? "bias" : "dbias", pass == forward ? Role::input : Role::output, filters,
                         conv.is_integer() ? ir::Scalar::i32 : conv.stored);
  }
  if (has_bias && pass == forward) conv.epilogue.add({outputs, {0, 1}});
  if (conv.is_integer() && output.scalar != ir::Scalar::i32) {
    signature.add_vector("scale", Role::input, filters, ir::Scalar::f32);
    conv.epilogue.scale({outputs, {0, 1}});
  }
  if (has_residual) conv.epilogue.add(signature.add_tensor("residual", Role::input, outputs, output.scalar), residual);
  conv.epilogue.activate_and_quantize(activation, output).accumulate(signature.accumulate);
  if (pass == forward) conv.y = signature.add_tensor(y_name, Role::output, outputs, output.scalar);
  if (pass == backward_data) conv.x = signature.add_tensor(x_name, Role::output, input);

  conv.result = pass == backward_filter ? Result::w : (pass == forward) != is_transposed ? Result::y : Result::x;
  if (is_transposed) {
    std::swap(conv.x, conv.y);
    std::swap(x_name, y_name);
  }
  const std::string geometry =
      fmt::format(" filters={}{}{}", filters,
                  spell_window(conv.window, conv.axes, is_transposed ? WindowUse::transposed : WindowUse::convolution),
                  conv.groups == 1 ? "" : fmt::format(" groups={}", conv.groups));
  adopt(signature, is_transposed ? "conv_transpose" : "conv", geometry, spell_features(*this));
  if (is_sparse()) fields.forbid("prologue", "does not apply to sparse tensors");
}

void ConvolutionProblem::parse_quantization(const Signature& signature) {
  const Fields& fields = signature.fields;
  if (!conv.is_integer()) fields.forbid("y.type", "applies only with type=u8 or type=s8");
  const std::optional<Field> named = fields.find("y.type");
  const ir::Scalar type = named ? output_types.at(named->choice(output_names)) : signature.scalar;
  if (type == ir::Scalar::i32 && (has_residual || activation.kind != Activation::Kind::none))
    fields.forbid(has_residual ? "residual" : "act", "conflicts with y.type=s32, which gives the sums");
  conv.zero = Quantization::parse(fields, "x", signature.scalar).zero;
  output = Quantization::parse(fields, "y", type);
  residual = Quantization::parse(fields, "residual", type);
}

Memory ConvolutionProblem::memory_of(const Operands& operands) const {
  Memory memory{operands.builder,
                operands[x_name].base,
                operands[w_name].base,
                operands[y_name].base,
                {},
                operands.number_of("packed")};
  for (const char* name : {"bias", "scale", "residual", "dbias"}) {
    if (const std::optional<Tensor> operand = operands.find(name)) memory.operands.push_back(operand->base);
  }
  for (const std::string_view name : std::span(prologue_operands).first(conv.prologue.operands.size()))
    memory.prologue_operands.push_back(operands[name].base);
  if (has_residual) operands.builder.may_coincide(operands["residual"].base, operands["y"].base);
  return memory;
}

cj::Plans<Operands> ConvolutionProblem::plans(const Target& target, const Query& query) const {
  if (is_sparse()) {
    const SparseConvolution sparse{conv, is_sparse(x_name), is_sparse(w_name), is_sparse(y_name)};
    return wrap<Operands>("", {}, solve(sparse, target, query), [this](const Operands& operands, const auto& write) {
      write({operands.builder, memory_of(operands), operands.csr(x_name), operands.csr(w_name), operands.csr(y_name),
             operands.find("dbias")});
    });
  }
  return wrap<Operands>("", {},
                        conv.prologue                          ? with_prologue(conv, target, query)
                        : has_bias && conv.result == Result::w ? with_bias_gradient(conv, y_name == "dy", target, query)
                                                               : screened(conv, target, solve(conv, target, query)),
                        [this](const Operands& operands, const Plan::Write& write) { write(memory_of(operands)); });
}

}  // namespace cj::conv
