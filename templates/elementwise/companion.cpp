#include "templates/elementwise/companion.h"

#include <fmt/format.h>

#include <utility>

#include "templates/gpu/cost.h"
#include "templates/plan/variant.h"

namespace cj::companions {
namespace {

struct Site {
  Builder& builder;
  Target target;
  const Operands& operands;
};

double tensor_bytes(const Problem& problem) {
  double bytes = 0;
  for (const Argument& argument : problem.arguments()) {
    if (argument.is_tensor()) bytes += volume(argument.layout.extents) * ir::bytes_of(argument.scalar);
  }
  return bytes;
}

}  // namespace

class Companion::Plan {
 public:
  static constexpr std::array knobs{Knob{"elements", 1, 1 << 16}};
  struct Choice {
    int64_t elements;
  };
  static std::vector<Choice> propose(const Companion&, const Target& target) {
    return {{Sweep::usual_elements(target)}};
  }
  static Menu<Companion, Site> menu(const Companion& companion) {
    static constexpr auto sweep = Variant<Companion, Site>::of<Plan>("sweep");
    return {companion, {&sweep}};
  }

  Plan(const Companion& companion, const Target& target, const Choice& choice)
      : companion_(companion), target_(target), choice_(choice) {}

  Estimate estimate() const {
    const double bytes = tensor_bytes(companion_);
    const int each = ir::bytes_of(companion_.scalar());
    if (target_.is_gpu()) return {gpu::copy_cycles(target_.gpu, bytes / 2 / each, each, each)};
    const double vector = target_.vector_bytes;
    return {overlapped(issue_cycles(companion_.operations_ * each / vector, bytes / vector),
                       fetch_cycles(target_, bytes, bytes)) /
            real(target_.threads)};
  }

  void build(const Site& site) const {
    for (const Argument& argument : companion_.arguments()) {
      if (site.operands.accumulate == 0 && streams(argument)) site.builder.stream(site.operands[argument.name].base);
    }
    companion_.writer_({site.builder, target_, ir::arithmetic_of(companion_.scalar()), choice_.elements},
                       site.operands);
  }

 private:
  /// An ordinary store first reads its line, which is a third of the traffic when nothing stays in the caches.
  bool streams(const Argument& argument) const {
    return !target_.is_gpu() && argument.role == Role::output &&
           std::cmp_greater(argument.bytes(), 4 * target_.l3_share_bytes);
  }

  const Companion& companion_;
  const Target& target_;
  Choice choice_;
};

Companion::Companion(Signature& signature, std::string_view name, std::string_view keys, double operations_per_element,
                     Writer writer)
    : operations_(operations_per_element * volume(signature.input)), writer_(std::move(writer)) {
  adopt(signature, name, keys);
}

Workload Companion::workload(const Target&) const { return {.least_cycles = tensor_bytes(*this) / 16}; }

std::vector<Candidate> Companion::candidates(const Target& target, size_t limit) const {
  return Plan::menu(*this).candidates(target, limit);
}

void Companion::write(const Operands& operands, const Target& target, std::string_view schedule) const {
  Plan::menu(*this).build({operands.builder, target, operands}, schedule);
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
