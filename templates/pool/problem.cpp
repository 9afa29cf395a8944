#include "templates/pool/problem.h"

#include "templates/problem/quantization.h"
#include "templates/problem/signature.h"

namespace cj::pool {
namespace {

constexpr std::array<std::string_view, 3> operators{"maxpool", "avgpool", "lppool"};
constexpr auto keys = std::to_array<std::string_view>(
    {"kernel", "stride", "dilation", "pad", "round", "output", "indices", "divisor", "p", "eps", "x.zero"});
constexpr std::array<std::string_view, 2> passes{"forward", "backward"};
constexpr std::array<std::string_view, 2> open_to_csr{"x", "dy"};
constexpr std::array<std::string_view, 2> index_kinds{"flat", "compact"};
constexpr std::array<std::string_view, 3> divisors{"valid", "padded", "kernel"};

/// Returns the canonical keys.
std::string parse_reduction(const Fields& fields, Pooling& pool) {
  for (const auto& [key, kind] : {std::pair{"indices", Kind::max},
                                  {"divisor", Kind::average},
                                  {"x.zero", Kind::average},
                                  {"p", Kind::norm},
                                  {"eps", Kind::norm}}) {
    if (kind != pool.kind) fields.forbid(key, fmt::format("applies only to {}", operators[static_cast<int>(kind)]));
  }
  if (const std::optional<Field> indices = fields.find("indices")) {
    pool.indices = static_cast<Indices>(indices->choice(index_kinds));
    return fmt::format(" indices={}", indices->value);
  }
  if (const std::optional<Field> divisor = fields.find("divisor"); divisor && !divisor->is_word()) {
    pool.divisor = Divisor::number;
    pool.given_divisor = divisor->finite_number(pool.scalar);
    if (std::abs(pool.given_divisor) < 1e-30) divisor->reject("is zero or too near it");
    return fmt::format(" divisor={}", pool.given_divisor);
  }
  if (const std::optional<Field> word = fields.find("divisor");
      word && std::ranges::count(divisors, word->value) == 0) {
    word->reject("is neither a number nor a known word; " + suggestion(word->value, divisors));
  }
  // For adaptive bins, all the words mean the same.
  if (const auto word = fields.choice<Divisor>("divisor", divisors); word != Divisor::valid && !fields.find("output")) {
    pool.divisor = word;
    return fmt::format(" divisor={}", divisors[static_cast<int>(word)]);
  }
  const auto read = [&](std::string_view key, double& number, double least) {
    const std::optional<Field> field = fields.find(key);
    if (!field || field->finite_number(pool.scalar) == number) return std::string();
    number = field->finite_number(pool.scalar);
    if (number < least) field->reject(fmt::format("is out of range: the least is {}", least));
    return fmt::format(" {}={}", key, number);
  };
  const std::string power = read("p", pool.p, 1);
  return power + read("eps", pool.eps, 0);
}

/// Returns the canonical keys.
std::string parse_bins(const Signature& signature, Pooling& pool) {
  const Fields& fields = signature.fields;
  const int axes = signature.axes;
  const std::optional<Field> output = fields.find("output");
  if (!output) {
    if (!fields.find("kernel")) fail(Fault::invalid, "the key 'kernel' is missing, or else 'output' for adaptive bins");
    const WindowUse use = pool.divisor == Divisor::padded ? WindowUse::padded_average : WindowUse::pooling;
    const Window window = parse_window(fields, signature.input, axes, use);
    for (int d = first_axis; d < rank; ++d) pool.bins[d].axis = window[d];
    return spell_window(window, axes, use);
  }
  for (const std::string_view key : {"kernel", "stride", "dilation", "pad", "round"})
    fields.forbid(key, "conflicts with output, which makes the windows adaptive");
  for (int number = 0; number < axes; ++number) {
    const int d = rank - axes + number;
    try {
      pool.bins[d] = Bins::adaptive(signature.input[d], output->integer_in(entry_for(*output, number, axes), 1));
    } catch (const Overflow&) {
      output->reject("times the input's size overflows 64 bits");
    }
  }
  return spell_axes("output", "", axes, [&](int d) { return std::to_string(pool.bins[d].axis.output); });
}

Argument indices_of(Signature& signature, const Pooling& pool) {
  Argument indices{"indices", pool.is_backward ? Role::input : Role::output, ir::Scalar::i64,
                   with_given_axes(pool.outputs, signature.axes), signature.keep_common_layout(pool.outputs)};
  if (pool.indices == Indices::flat) {
    indices.index_bound = pool.inputs[2] * pool.inputs[3] * pool.inputs[4];
    return indices;
  }
  indices.index_bound = static_cast<int64_t>(pool.taps());
  indices.is_opaque = true;
  indices.scalar = pool.taps() <= 256 ? ir::Scalar::u8 : pool.taps() <= 0x1p24 ? ir::Scalar::f32 : ir::Scalar::f64;
  // Vectors hold channels, so this spares planes a transpose each way.
  constexpr int64_t block = 16;
  if (pool.outputs[dim::channel] >= block / 2 && indices.layout.fastest(pool.outputs) >= first_axis) {
    indices.layout = dense_layout(pool.outputs, channels_first, block);
  }
  indices.opaque_bytes = checked_multiply(indices.layout.span(), ir::bytes_of(indices.scalar));
  return indices;
}

}  // namespace

PoolingProblem::PoolingProblem(Words words, Kind kind) {
  Signature signature(words, keys, passes, open_to_csr,
                      kind == Kind::norm ? Signature::Types::real : Signature::Types::also_8_bit);
  pool = {.kind = kind,
          .is_backward = signature.pass == 1,
          .scalar = signature.scalar,
          .accumulate = signature.accumulate,
          .inputs = signature.input,
          .outputs = signature.input};
  std::string reduction = parse_reduction(signature.fields, pool);
  const Quantization input = Quantization::parse(signature.fields, "x", pool.scalar);
  pool.zero = input.zero;
  reduction += input.spell("x");
  const std::string geometry = parse_bins(signature, pool);
  for (int d = first_axis; d < rank; ++d) pool.outputs[d] = pool.bins[d].axis.output;
  if (kind == Kind::max && pool.taps() > 0x1p50)
    fail(Fault::unsupported, "a window of more than 2^50 taps is not supported");

  const bool has_indices = pool.indices != Indices::none;
  if (pool.is_backward) {
    pool.small = signature.add_tensor("dy", Role::input, pool.outputs);
    if (kind != Kind::average && !has_indices) pool.saved_x = signature.add_tensor("x", Role::input, pool.inputs);
  } else {
    pool.large = signature.add_tensor("x", Role::input, pool.inputs);
    pool.small = signature.add_tensor("y", Role::output, pool.outputs);
  }
  if (has_indices) {
    Argument indices = indices_of(signature, pool);
    pool.marks = indices.layout;
    signature.add(std::move(indices));
  }
  if (pool.is_backward) pool.large = signature.add_tensor("dx", Role::output, pool.inputs);
  adopt(signature, operators[static_cast<int>(kind)], geometry, reduction);
  pool.is_x_sparse = is_sparse("x");
  pool.is_dy_sparse = is_sparse("dy");
}

double PoolingProblem::operations() const { return volume(pool.outputs) * pool.taps(); }

Plans<Operands> PoolingProblem::plans(const Target& target, const Query& query) const {
  const auto write = [this](const Operands& operands, const Plan<Tensors>::Write& rest) {
    rest({operands.builder, operands[pool.is_backward ? "dx" : "x"], operands[pool.is_backward ? "dy" : "y"],
          pool.saved_x ? operands.find("x") : std::nullopt, operands.find("indices"), operands.csr("x"),
          operands.csr("dy")});
  };
  return wrap<Operands>("", {}, (is_sparse() ? solve_sparse : solve)(pool, target, query), write);
}

}  // namespace cj::pool
