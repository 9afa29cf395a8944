#include "templates/graph/lower/loops.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "templates/blocks/copy.h"
#include "templates/elementwise/companion.h"

namespace cj::graph {
namespace {

using Tensors = std::vector<Tensor>;
using Body = std::function<void(const Sweep&, const Tensors&)>;

/// Views of one shape and any rank as tensors of five dimensions, in the order of one of them. Dimensions that go on
/// into each other in all the views become one. If more than five remain, a loop around the tensors takes the slowest.
class Nest {
 public:
  Nest(const std::vector<View>& views, size_t leader) : strides_(views.size()) {
    for (const int d : views[leader].order()) {
      const int64_t extent = views[leader].shape[d];
      bool goes_on = !extents_.empty();
      for (size_t i = 0; goes_on && i < views.size(); ++i) goes_on = strides_[i].back() == views[i].strides[d] * extent;
      if (extent == 1) continue;
      goes_on ? void(extents_.back() *= extent) : extents_.push_back(extent);
      for (size_t i = 0; i < views.size(); ++i)
        (goes_on ? strides_[i].back() : strides_[i].emplace_back()) = views[i].strides[d];
    }
    const size_t missing = rank - std::min<size_t>(rank, extents_.size());
    extents_.insert(extents_.begin(), missing, 1);
    for (Shape& strides : strides_) strides.insert(strides.begin(), missing, 0);
  }

  /// Whether the last view has other elements for each turn of that loop.
  bool is_looped_safely() const { return std::count(strides_.back().begin(), strides_.back().end() - rank, 0) == 0; }

  void write(const Sweep& sweep, const Operands& operands, const Body& body) const {
    Builder& builder = sweep.builder;
    const Shape outer(extents_.begin(), extents_.end() - rank);
    if (outer.empty()) return body(sweep, tensors(operands, 0));
    Sweep alone = sweep;
    alone.target.threads = 1;
    Grid({{count_of(outer), 1}}, sweep.target.threads)
        .drive(builder, "nest", ir::Phase::run, [&](const Grid::Spans& at) {
          builder.within_task([&] { body(alone, tensors(operands, at[0].begin)); });
        });
  }

 private:
  Tensors tensors(const Operands& operands, Index turn) const {
    Tensors all;
    for (const Shape& strides : strides_) {
      Tensor& tensor = all.emplace_back(operands[static_cast<int>(all.size())]);
      std::copy(extents_.end() - rank, extents_.end(), tensor.layout.extents.begin());
      std::copy(strides.end() - rank, strides.end(), tensor.layout.strides.begin());
    }
    for (int64_t d = std::ssize(extents_) - rank - 1; d >= 0; --d) {
      const Index place = operands.builder.modulo(turn, extents_[d]);
      turn = operands.builder.divide(turn, extents_[d]);
      for (size_t i = 0; i < all.size(); ++i) all[i].base.offset.add(place, strides_[i][d]);
    }
    return all;
  }

  Shape extents_;
  std::vector<Shape> strides_;
};

std::vector<View> views_of(const std::vector<Operand>& operands, const Shape& shape) {
  std::vector<View> views(operands.size());
  std::ranges::transform(operands, views.begin(),
                         [&](const Operand& operand) { return operand.view.broadcast(shape); });
  return views;
}

/// Kernels are cached by their problems' texts, so the text must tell it from any that needs other code.
SharedProblem problem_of(std::string text, const std::vector<Operand>& operands, bool needs_f64, double operations,
                         const Nest& nest, Body body) {
  std::vector<Argument> arguments;
  for (const auto& [scalar, view] : operands) {
    const bool is_result = arguments.size() + 1 == operands.size();
    const std::string name = is_result ? "y" : fmt::format("x{}", arguments.size());
    text += fmt::format(" {}={}:{}", name, ir::name_of(scalar), spell(view.strides));
    needs_f64 |= ir::bytes_of(scalar) == 8;
    arguments.push_back({name, is_result ? Role::output : Role::input, scalar, view.shape,
                         dense_layout({1, 1, 1, 1, view.span()}, channels_first)});
  }
  const ir::Scalar scalar = operands.back().scalar == ir::Scalar::u32 ? ir::Scalar::u32
                            : needs_f64                               ? ir::Scalar::f64
                                                                      : ir::Scalar::f32;
  if (needs_f64) text += " arithmetic=f64";
  const auto write = [=, body = std::move(body)](const Sweep& given, const Operands& memory) {
    const int result = static_cast<int>(operands.size()) - 1;
    for (int i = 0; i < result; ++i) given.builder.may_coincide(memory[i].base, memory[result].base);
    nest.write({given.builder, given.target, scalar, given.elements}, memory, body);
  };
  return std::make_shared<companions::Companion>(std::move(text), std::move(arguments), operations, write);
}

/// Integers that are only moved, from the first operand to the last, keep all their 64 bits as pairs of words.
void move_as_words(std::vector<Operand>& operands) {
  if (operands.front().scalar != ir::Scalar::i64 || operands.back().scalar != ir::Scalar::i64) return;
  for (Operand* operand : {&operands.front(), &operands.back()}) {
    operand->scalar = ir::Scalar::u32;
    for (int64_t& stride : operand->view.strides) stride *= 2;
    operand->view.shape.push_back(2);
    operand->view.strides.push_back(1);
  }
}

/// No back end has vectors of 64-bit integers, so each lane is fetched as an index.
Value load(const Tensor& tensor, ir::Scalar scalar, Type type, const Lanes& lanes) {
  if (scalar != ir::Scalar::i64) return tensor.load(type, lanes);
  constexpr int64_t most = int64_t{1} << 62;
  Builder& builder = *tensor.builder;
  Value all = builder.constant(type, 0);
  for (int lane = 0; lane < lanes.count; ++lane) {
    std::vector<int> picks = all_axes(type.lanes);
    picks[lane] += type.lanes;
    const Value one =
        builder.number(type, builder.fetch(tensor.at(moved(lanes.first, lanes.along, lane)), {-most, most}));
    all = builder.shuffle(all, one, std::move(picks));
  }
  return all;
}

}  // namespace

SharedProblem map_problem(const Expression& expression, std::vector<Operand> operands) {
  if (expression.steps.size() == 1 && operands.size() == 2) move_as_words(operands);
  const Shape shape = operands.back().view.shape;
  const auto body = [=](const Sweep& sweep, const Tensors& tensors) {
    const Tensor& y = tensors.back();
    const auto finish = [&](Type type, const Lanes& lanes, size_t given, Value value) {
      const Value result = expression.write(sweep.builder, type, [&](size_t i) {
        return i == given ? value : load(tensors[i], operands[i].scalar, type, lanes);
      });
      y.store(operands.back().scalar == ir::Scalar::i64 ? within_range(result, ir::Scalar::i64) : result, lanes);
    };
    // An input that runs another way is transposed in registers.
    const int along = y.layout.fastest(y.layout.extents);
    size_t turned = 0;
    while (turned + 1 < tensors.size() &&
           (tensors[turned].layout.step(along) <= 2 || operands[turned].scalar == ir::Scalar::i64))
      ++turned;
    if (turned + 1 == tensors.size())
      return sweep.map("map", y.layout, [&](Type type, const Lanes& lanes) { finish(type, lanes, turned, {}); });
    constexpr int64_t least_run = 64;
    const Extents box =
        compact_box(y.layout, compact_box(tensors[turned].layout, {1, 1, 1, 1, 1}, least_run), sweep.elements);
    grid_of(y.layout.extents, box, sweep.target.threads)
        .drive(sweep.builder, "map", ir::Phase::run, [&](const Grid::Spans& at) {
          read_box(sweep.target, sweep.scalar, tensors[turned], Box(at), y.layout,
                   [&](Value value, const Lanes& lanes) { finish(value.type, lanes, turned, value); });
        });
  };
  return problem_of(fmt::format("map {} shape={}", expression.spell(), spell(shape)), operands, expression.needs_f64,
                    real(count_of(shape)) * expression.operations(),
                    Nest(views_of(operands, shape), operands.size() - 1), body);
}

SharedProblem reduce_problem(const Reduce& how, const Expression& terms, const Shape& shape,
                             std::vector<Operand> operands) {
  const bool is_sum = how.kind == Reduce::Kind::sum;
  std::vector<View> views = views_of(operands, shape);
  const size_t leader = std::ranges::max_element(views, {}, &View::span) - views.begin();
  const Nest nest(views, leader);
  if (!nest.is_looped_safely()) fail(Fault::unsupported, "a reduction has more than five runs of dimensions");
  const auto body = [=](const Sweep& sweep, const Tensors& tensors) {
    const Tensor& y = tensors.back();
    Extents kept = y.layout.extents;
    for (int d = 0; d < rank; ++d) kept[d] = y.layout.strides[d] == 0 ? 1 : kept[d];
    const auto term = [&](Type type, const Lanes& lanes) {
      return terms.write(sweep.builder, type,
                         [&](size_t i) { return load(tensors[i], operands[i].scalar, type, lanes); });
    };
    const auto finish = [&](Value total, const Lanes& lanes) {
      y.store(within_range(how.scale == 1 ? total : total * how.scale, operands.back().scalar), lanes);
    };
    const Layout visited = dense_layout(y.layout.extents, channels_first);
    is_sum ? sweep.sum("sum", visited, kept, term, finish) : sweep.maximum("maximum", visited, kept, term, finish);
  };
  return problem_of(fmt::format("{} {} shape={}{}", is_sum ? "sum" : "max", terms.spell(), spell(shape),
                                how.scale == 1 ? "" : fmt::format(" scale={}", how.scale)),
                    operands, terms.needs_f64, real(count_of(shape)) * (terms.operations() + 1), nest, body);
}

SharedProblem resample_problem(int axis, std::vector<Operand> operands) {
  move_as_words(operands);
  const Operand& x = operands.front();
  const Shape shape = operands.back().view.shape;
  const int64_t taps = operands[1].view.shape[1], step = x.view.strides[axis];
  const bool has_weights = operands.size() == 4;
  // In the loops, the tables move along the axis and x does not.
  std::vector<View> views(operands.size(), {shape, Shape(shape.size())});
  for (View& view : views) view.strides[axis] = shape[axis] > 1 ? taps : 0;
  views.front().strides = x.view.strides;
  views.front().strides[axis] = 0;
  views.back() = operands.back().view;

  const auto body = [=](const Sweep& sweep, const Tensors& tensors) {
    Builder& builder = sweep.builder;
    const auto write_run = [&](Type type, const std::vector<Lanes>& run) {
      std::vector<Value> sums(run.size());
      for (Value& sum : sums) sum = builder.constant(type, 0);
      constexpr int64_t most_unrolled = 4;
      repeat(builder, taps, taps <= most_unrolled, [&](const Index& tap) {
        Tensor source = tensors[0];
        source.base.offset.add(builder.fetch_trusted(tensors[1].at(run[0].first) + tap, {0, x.view.shape[axis] - 1}),
                               step);
        const Value weight = has_weights ? builder.broadcast(type, tensors[2].at(run[0].first) + tap) : Value{};
        for (size_t i = 0; i < run.size(); ++i) {
          const Value value = source.load(type, run[i]);
          has_weights ? builder.accumulate(sums[i], value, weight) : void(sums[i] = value);
        }
      });
      for (size_t i = 0; i < run.size(); ++i) tensors.back().store(sums[i], run[i]);
    };
    const Layout& layout = tensors.back().layout;
    sweep.regions("resample", layout, {}, [&](const Region& region) {
      if (tensors[1].layout.step(layout.fastest(layout.extents)) == 0)
        return region.each_run(region.box, {}, write_run);
      for_each_point(builder, layout, region.box,
                     [&](const Point& point) { write_run({sweep.scalar, 1}, {{point, dim::width, 1}}); });
    });
  };
  return problem_of(
      fmt::format("resample axis={} from={} taps={} shape={}", axis, x.view.shape[axis], taps, spell(shape)), operands,
      false, has_weights ? 2 * real(count_of(shape)) * real(taps) : 0, Nest(views, views.size() - 1), body);
}

}  // namespace cj::graph
