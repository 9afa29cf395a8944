// A copy between layouts.
#include "templates/blocks/copy.h"
#include "templates/elementwise/companion.h"
#include "templates/gpu/cost.h"
#include "templates/plan/variant.h"

namespace cj::companions {
namespace {

struct Reorder {
  ir::Scalar scalar;
  Layout from, to;
  double accumulate;

  std::pair<Tensor, Tensor> tensors(const Operands& operands) const {
    return {{&operands.builder, operands[0].base, from}, {&operands.builder, operands[1].base, to}};
  }
  Workload workload(const Target&) const {
    return {.least_cycles = volume(to.extents) * ir::bytes_of(scalar) / 8, .is_idle = to.span() == 0};
  }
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

  void count(const Tally& tally) const {
    if (reorder_.to.span() == 0) return;
    const int each = ir::bytes_of(reorder_.scalar);
    const double bytes = volume(reorder_.to.extents) * each;
    const Tally task = tally.times(1 / real(target_.threads));
    count_copy(task, reorder_.scalar, reorder_.from, reorder_.to.extents, reorder_.to);
    for (const Layout* layout : {&reorder_.from, &reorder_.to})
      task.meanwhile().in_runs(*layout, box(), each).fetch(bytes, 2 * bytes);
  }

  void build(const Operands& operands) const {
    const auto [from, to] = reorder_.tensors(operands);
    grid_of(to.layout.extents, box(), target_.threads)
        .drive(operands.builder, "copy", ir::Phase::run, [&](const Grid::Spans& at) {
          copy_box(target_, reorder_.scalar, from, Box(at), to, reorder_.accumulate);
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

/// On a GPU. If the layouts run different ways, squares can turn in shared memory, so that both are in whole lines.
class ThreadedCopy {
 public:
  static constexpr std::array knobs{Knob{"turned", 0, 1}};
  struct Choice {
    int64_t turned;
  };
  static std::vector<Choice> propose(const Reorder&, const Target&) { return {{0}, {1}}; }

  ThreadedCopy(const Reorder& reorder, const Target& /*unused*/, const Choice& choice)
      : reorder_(reorder),
        is_turned_(choice.turned != 0),
        bytes_(ir::bytes_of(reorder.scalar)),
        read_(reorder.from.fastest(reorder.to.extents)),
        write_(reorder.to.fastest(reorder.to.extents)),
        squares_(reorder.to, Box().with(read_, {0, side}).with(write_, {0, side}).extents) {}

  const char* objection() const {
    if (is_turned_ && read_ == write_) return "the layouts run the same way";
    return is_turned_ && squares_.count() > ir::most_tasks ? "there are too many squares" : nullptr;
  }
  void count(const Tally& tally) const {
    const double sectors = gpu::sector_bytes(bytes_, real(reorder_.from.step(write_)) * bytes_);
    is_turned_ ? gpu::count_copy(tally, real(squares_.count()) * side * side, bytes_, bytes_)
               : gpu::count_copy(tally, volume(reorder_.to.extents), bytes_, sectors);
  }

  void build(const Operands& operands) const {
    Builder& builder = operands.builder;
    const auto [from, to] = reorder_.tensors(operands);
    const Type one{ir::arithmetic_of(reorder_.scalar), 1};
    if (!is_turned_) {
      return gpu::for_each_vector(builder, "copy", ir::Phase::run, to.layout, 16 / bytes_, [&](const Lanes& lanes) {
        to.update(from.load({one.scalar, static_cast<int>(lanes.count)}, lanes), lanes, reorder_.accumulate);
      });
    }
    builder.stage(
        "turn", ir::Phase::run, squares_.count(), gpu::task_threads, [&](const Index& task, const Index& thread) {
          const Address square = builder.shared("square", one.scalar, side * (side + 1));
          const Point origin = squares_.origin(builder, task);
          const auto sweep = [&](int along, int across, const std::function<void(const Lanes&, const Address&)>& body) {
            const auto [first_line, within] = gpu::divided(builder, thread, side);
            for (int64_t line = 0; line < side; line += gpu::task_threads / side) {
              const Point point = moved(moved(origin, along, within), across, first_line + line);
              const std::array<ir::Condition, 2> is_inside{{{point[along], {.max = to.layout.extents[along] - 1}},
                                                            {point[across], {.max = to.layout.extents[across] - 1}}}};
              builder.guard(is_inside, [&] {
                body({point, along, 1},
                     square + (point[write_] - origin[write_]) * (side + 1) + (point[read_] - origin[read_]));
              });
            }
          };
          sweep(read_, write_,
                [&](const Lanes& element, const Address& place) { builder.store(from.load(one, element), place); });
          builder.barrier();
          sweep(write_, read_, [&](const Lanes& element, const Address& place) {
            to.update(builder.load(one, place), element, reorder_.accumulate);
          });
        });
  }

 private:
  static constexpr int64_t side = 32;

  const Reorder& reorder_;
  bool is_turned_;
  int bytes_, read_, write_;
  gpu::Patchwork squares_;
};

constexpr auto copy = Variant<Reorder, Operands>::of<Copy>("copy"),
               threaded_copy = Variant<Reorder, Operands>::of<ThreadedCopy>("copy");

struct ReorderProblem final : Problem {
  explicit ReorderProblem(Signature& signature) { adopt(signature, "reorder"); }
  double operations() const override { return 0; }
  Plans<Operands> plans(const Target& target, const Query& query) const override {
    return choose(reorder_of(arguments(), accumulate()), std::vector{target.is_gpu() ? &threaded_copy : &copy}, target,
                  query);
  }
};

}  // namespace

std::unique_ptr<const Problem> reorder(Words words) {
  Signature signature(words, {}, passes, {}, Signature::Types::also_8_bit);
  signature.add_tensor(signature.pass == 0 ? "x" : "dy", Role::input, signature.input);
  signature.add_tensor(signature.pass == 0 ? "y" : "dx", Role::output, signature.input);
  return std::make_unique<ReorderProblem>(signature);
}

}  // namespace cj::companions
