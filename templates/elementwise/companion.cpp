#include "templates/elementwise/companion.h"

#include <fmt/ranges.h>

#include <numeric>
#include <utility>

#include "templates/gpu/cost.h"
#include "templates/plan/variant.h"

namespace cj::companions {
namespace {

struct Subject {
  const Problem& problem;
  const Companion::Writer& writer;

  double bytes() const {
    double total = 0;
    for (const Argument& argument : problem.arguments()) {
      const double count = std::accumulate(argument.shape.begin(), argument.shape.end(), 1.0, std::multiplies());
      if (argument.is_tensor())
        total += (argument.has_any_rank ? count : volume(argument.layout.extents)) * ir::bytes_of(argument.scalar);
    }
    return total;
  }
  Workload workload(const Target&) const { return {.least_cycles = bytes() / 16}; }
};

class Sweeping {
 public:
  static constexpr std::array knobs{Knob{"elements", 1, 1 << 16}};
  struct Choice {
    int64_t elements;
  };
  static std::vector<Choice> propose(const Subject&, const Target& target) { return {{Sweep::usual_elements(target)}}; }

  Sweeping(const Subject& subject, const Target& target, const Choice& choice)
      : subject_(subject), target_(target), choice_(choice) {}

  void count(const Tally& tally) const {
    const double bytes = subject_.bytes(), vector = target_.vector_bytes;
    const int each = ir::bytes_of(subject_.problem.scalar());
    if (target_.is_gpu()) return gpu::count_copy(tally, bytes / 2 / each, each, each);
    const Tally task = tally.times(1 / real(target_.threads));
    task.issue(subject_.problem.operations() * each / vector, bytes / vector);
    task.meanwhile().fetch(bytes, bytes);
  }

  void build(const Operands& operands) const {
    for (const Argument& argument : subject_.problem.arguments()) {
      if (operands.accumulate == 0 && streams(argument)) operands.builder.stream(operands[argument.name].base);
    }
    subject_.writer({operands.builder, target_, ir::arithmetic_of(subject_.problem.scalar()), choice_.elements},
                    operands);
  }

 private:
  /// An ordinary store first reads its line, which is a third of the traffic when nothing stays in the caches.
  bool streams(const Argument& argument) const {
    return !target_.is_gpu() && argument.role == Role::output &&
           std::cmp_greater(argument.bytes(), 4 * target_.l3_share_bytes);
  }

  const Subject& subject_;
  const Target& target_;
  Choice choice_;
};

constexpr auto sweeping = Variant<Subject, Operands>::of<Sweeping>("sweep");

}  // namespace

Companion::Companion(Signature& signature, std::string_view name, std::string_view keys, double operations_per_element,
                     Writer writer)
    : operations_(operations_per_element * volume(signature.input)), writer_(std::move(writer)) {
  adopt(signature, name, keys);
}

Companion::Companion(std::string canonical, std::vector<Argument> tensors, double operations, Writer writer)
    : operations_(operations), writer_(std::move(writer)) {
  adopt(std::move(canonical), std::move(tensors));
}

Plans<Operands> Companion::plans(const Target& target, const Query& query) const {
  return choose(Subject{*this, writer_}, std::vector{&sweeping}, target, query);
}

Parameter::Parameter(const Signature& signature, std::string_view key, double fallback) : value(fallback) {
  const std::optional<Field> field = signature.fields.find(key);
  if (!field) return;
  value = field->finite_number(ir::arithmetic_of(signature.scalar));
  if (value < 0) field->reject("is out of range: it may not be negative");
  if (value != 0 && signature.scalar != ir::Scalar::f64 && static_cast<float>(value) == 0)
    field->reject("is too small for f32");
  if (value != fallback) spelling = fmt::format(" {}={}", key, value);
}

Broadcast::Broadcast(const Signature& signature, std::string_view key, const Extents& fallback) : extents(fallback) {
  const std::optional<Field> field = signature.fields.find(key);
  if (!field) return;
  const std::vector<int64_t> given = field->integers(0), input = with_given_axes(signature.input, signature.axes);
  if (!std::ranges::equal(given, input, [](int64_t own, int64_t all) { return own == 1 || own == all; }))
    field->reject(fmt::format("needs {} extents, each 1 or as in {}", input.size(), fmt::join(input, "x")));
  extents = with_all_axes(given, 1);
  if (extents != fallback) spelling = fmt::format(" {}={}", key, fmt::join(given, "x"));
}

}  // namespace cj::companions
