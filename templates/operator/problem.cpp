#include "templates/operator/problem.h"

#include <algorithm>

#include "templates/blocks/copy.h"
#include "templates/gpu/items.h"
#include "templates/operator/sweep.h"
#include "templates/plan/cost.h"
#include "templates/problem/signature.h"

namespace cj {
namespace {

void clear_spare_lanes(const Target& target, ir::Scalar scalar, const Tensor& tensor) {
  Builder& builder = *tensor.builder;
  const int64_t channels = tensor.layout.extents[dim::channel];
  Layout spare = tensor.layout;
  spare.extents[dim::channel] = spare.block - channels % spare.block;
  if (!target.is_gpu()) {
    return builder.stage("spare_lanes", ir::Phase::run, 1, [&](const Index&) {
      clear_box(target, scalar, tensor, Box(spare.extents).with(dim::channel, {channels, spare.extents[dim::channel]}));
    });
  }
  gpu::for_each_vector(builder, "spare_lanes", ir::Phase::run, spare, 1, [&](const Lanes& lanes) {
    builder.store(builder.constant({ir::arithmetic_of(scalar), 1}, 0),
                  tensor.at(moved(lanes.first, dim::channel, channels)));
  });
}

void count_nonzeros(Target target, Tensor y, const Tensor& count) {
  target.threads = Workload{.least_cycles = volume(y.layout.extents) / 4}.task_counts(target.threads).front();
  join_rows({&y});
  const auto is_nonzero = [&](Type type, const Lanes& lanes) {
    const Value value = y.load(type, lanes), zero = like(value, 0);
    return select_equal(value, zero, zero, like(value, 1));
  };
  const Sweep sweep{*y.builder, target, ir::Scalar::f64, Sweep::usual_elements(target)};
  sweep.sum("count_nonzeros", y.layout, count.layout.extents, is_nonzero,
            [&](Value sum, const Lanes& lanes) { count.store(sum, lanes); });
}

}  // namespace

Operands::Operands(Builder& builder, const std::vector<Argument>& arguments, double accumulate)
    : builder(builder), accumulate(accumulate), arguments_(arguments) {
  for (const Argument& argument : arguments) {
    if (!argument.is_tensor()) break;
    const bool is_halved = argument.scalar == ir::Scalar::u64 || argument.is_moved_as_words;
    std::string name = argument.name;
    std::ranges::replace(name, '.', '_');
    const Address base = builder.argument(
        static_cast<int>(tensors_.size()), name, is_halved ? ir::Scalar::u32 : argument.scalar,
        argument.layout.span() * (is_halved ? 2 : 1), argument.role == Role::output, argument.alignment());
    tensors_.push_back({&builder, base, argument.layout});
  }
}

int Operands::number_of(std::string_view name) const {
  const auto holds_it = [&](const Argument& argument) {
    return !argument.is_pattern() && argument.tensor_name() == name;
  };
  return static_cast<int>(std::ranges::find_if(arguments_, holds_it) - arguments_.begin());
}

std::optional<Csr> Operands::csr(std::string_view name) const {
  const int values = number_of(name);
  if (values >= std::ssize(tensors_) || !arguments_[values].is_sparse()) return std::nullopt;
  return Csr{&builder, tensors_[values - 2].base, tensors_[values - 1].base, tensors_[values].base,
             tensors_[values].layout.extents};
}

std::optional<Tensor> Operands::find(std::string_view name) const {
  return number_of(name) < std::ssize(tensors_) ? std::optional((*this)[name]) : std::nullopt;
}

void Problem::adopt(Signature& signature, std::string_view name, std::string_view geometry, std::string_view rest) {
  arguments_ = signature.finish();
  canonical_ = signature.spell(name, geometry, rest);
  accumulate_ = signature.accumulate;
}

void Problem::adopt(std::string canonical, std::vector<Argument> tensors) {
  canonical_ = std::move(canonical);
  arguments_ = std::move(tensors);
  arguments_.push_back({.name = "scratch", .role = Role::scratch, .strides = {1}});
}

bool Problem::is_sparse(std::string_view tensor) const {
  return std::ranges::any_of(arguments_, [&](const Argument& a) { return a.is_sparse() && a.tensor_name() == tensor; });
}

std::vector<Candidate> Problem::candidates(const Target& target, size_t limit) const {
  const Plans<Operands> best = plans(target, {limit});
  return {best.begin(), best.end()};
}

ir::Program Problem::build(std::string_view schedule, const Target& target) const {
  Builder builder(static_cast<int>(arguments_.size()) - 1);
  const Operands operands(builder, arguments_, accumulate_);
  plans(target, {.schedule = schedule}).front().write(operands);
  for (const Argument& argument : arguments_) {
    const Layout& layout = argument.layout;
    const int64_t channels = layout.extents[dim::channel];
    if (argument.role != Role::output || argument.index_bound > 0 || channels % layout.block == 0 || layout.span() == 0)
      continue;
    clear_spare_lanes(target, argument.scalar, operands[argument.name]);
  }
  if (const std::optional<Tensor> count = operands.find("nonzeros")) count_nonzeros(target, operands["y"], *count);
  return std::move(builder).finish();
}

}  // namespace cj
