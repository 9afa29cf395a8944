#include "templates/reorder.h"

#include "templates/copy.h"
#include "templates/cost.h"
#include "templates/signature.h"
#include "templates/variant.h"

namespace cj {
namespace {

constexpr std::array<std::string_view, 2> passes{"forward", "backward"};

struct Reorder {
  ir::Scalar scalar;
  Layout from, to;
  double accumulate;

  Workload workload(const Target&) const {
    return {.least_cycles = volume(to.extents) * ir::bytes_of(scalar) / 8, .is_idle = to.span() == 0};
  }
};

struct Site {
  Builder& builder;
  Target target;
  Address from, to;
};

/// With the longest rows that both layouts have.
Reorder reorder_of(const std::vector<Argument>& arguments, double accumulate) {
  Reorder reorder{arguments[0].scalar, arguments[0].layout, arguments[1].layout, accumulate};
  const Layout& from = reorder.from;
  if (from == reorder.to && from.is_dense()) {
    reorder.from = reorder.to = dense_layout({1, 1, 1, 1, from.span()}, channels_first);
  } else {
    reorder.from.extents = reorder.to.extents = joined_rows(from.extents, {&from, &reorder.to});
  }
  return reorder;
}

class Copy {
 public:
  static constexpr std::array knobs{Knob{"run"}, Knob{"elements"}};
  struct Choice {
    int64_t run;       // neighbours in the source that a box has at least
    int64_t elements;  // in a box, which grows as the destination lies
  };
  static std::vector<Choice> propose(const Reorder&, const Target&) { return {{64, 1 << 12}, {256, 1 << 14}}; }

  Copy(const Reorder& reorder, const Target& target, const Choice& choice)
      : reorder_(reorder), target_(target), choice_(choice) {}

  Estimate estimate() const {
    if (reorder_.to.span() == 0) return {};
    const int bytes = ir::bytes_of(reorder_.scalar);
    const double footprint = 2 * volume(reorder_.to.extents) * bytes;
    const double scatter =
        scatter_factor(run_bytes(reorder_.from, box(), bytes)) + scatter_factor(run_bytes(reorder_.to, box(), bytes));
    return {overlapped(copy_cycles(target_, reorder_.scalar, reorder_.from, reorder_.to.extents, reorder_.to),
                       scatter * fetch_cycles(target_, footprint / 2, footprint)) /
            real(target_.threads)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Tensor from{&builder, site.from, reorder_.from}, to{&builder, site.to, reorder_.to};
    const Grid grid = grid_of(to.layout.extents, box(), target_.threads);
    builder.stage("copy", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        copy_box(target_, reorder_.scalar, from, Box(at[0], at[1], at[2], at[3], at[4]), to, reorder_.accumulate);
      });
    });
  }

 private:
  Extents box() const {
    return compact_box(reorder_.to, compact_box(reorder_.from, {1, 1, 1, 1, 1}, choice_.run), choice_.elements);
  }

  const Reorder& reorder_;
  const Target& target_;
  Choice choice_;
};

constexpr auto copy = Variant<Reorder, Site>::of<Copy>("copy");

}  // namespace

ReorderProblem::ReorderProblem(Words words) {
  Signature signature(words, {}, passes);
  signature.add_tensor(signature.pass == 0 ? "x" : "dy", Role::input, signature.input);
  signature.add_tensor(signature.pass == 0 ? "y" : "dx", Role::output, signature.input);
  adopt(signature, "reorder");
}

std::vector<Candidate> ReorderProblem::candidates(const Target& target, size_t limit) const {
  return Menu<Reorder, Site>(reorder_of(arguments(), accumulate()), {&copy}).candidates(target, limit);
}

void ReorderProblem::write(const Operands& operands, const Target& target, std::string_view schedule) const {
  Menu<Reorder, Site>(reorder_of(arguments(), accumulate()), {&copy})
      .build({operands.builder, target, operands[arguments()[0].name].base, operands[arguments()[1].name].base},
             schedule);
}

}  // namespace cj
