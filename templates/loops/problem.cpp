// The IR of the loops.
#include <algorithm>

#include "templates/blocks/copy.h"
#include "templates/elementwise/companion.h"
#include "templates/loops/loop.h"
#include "templates/loops/table.h"

namespace cj::loops {
namespace {

using Operand = Loop::Operand;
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
    if (sweep.target.is_gpu())
      return builder.side_by_side(
          {{{count_of(outer)}, [&](const std::vector<Index>& turn) { body(sweep, tensors(operands, turn[0])); }}});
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

/// A loop's nest, and what it does to the tensors there.
struct Code {
  Nest nest;
  Body body;
};

std::vector<Argument> arguments_of(const Loop& loop) {
  std::vector<Argument> arguments;
  for (const auto& [scalar, view] : loop.operands) {
    const size_t number = arguments.size();
    const bool is_result = number + 1 == loop.operands.size();
    Argument& argument = arguments.emplace_back(loop.name_of(number), is_result ? Role::output : Role::input, scalar,
                                                view.shape, dense_layout({1, 1, 1, 1, view.span()}, channels_first));
    argument.has_any_rank = true;
    argument.strides = view.strides;
    for (size_t d = 0; d < view.shape.size(); ++d) {
      if (view.strides[d] != 0) continue;
      argument.strides[d] = 1;
      if (!is_result) argument.shape[d] = std::min<int64_t>(view.shape[d], 1);
    }
    argument.may_be_result = loop.kind == Loop::Kind::map && view == loop.operands.back().view && !is_result &&
                             scalar == loop.operands.back().scalar;
    if (scalar == ir::Scalar::u32) argument.index_bound = loop.operands.front().view.shape[loop.axis];
  }
  return arguments;
}

/// Integers that are only moved keep all their 64 bits as pairs of words.
bool moves_words(const Loop& loop) {
  return !loop.reduces() && loop.expression.steps.size() == 1 && loop.operands.size() > 1 &&
         loop.operands.front().scalar == ir::Scalar::i64 && loop.operands.back().scalar == ir::Scalar::i64;
}

void split_into_words(Loop& loop) {
  for (Operand* operand : {&loop.operands.front(), &loop.operands.back()}) {
    operand->scalar = ir::Scalar::u32;
    for (int64_t& stride : operand->view.strides) stride *= 2;
    operand->view.shape.push_back(2);
    operand->view.strides.push_back(1);
  }
  loop.shape.push_back(2);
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

Code map_code(const Loop& loop) {
  const Expression& expression = loop.expression;
  const std::vector<Operand>& operands = loop.operands;
  const bool only_copies =
      expression.steps.size() == 1 && operands.size() == 2 && operands[0].scalar == operands[1].scalar;
  const auto body = [=](const Sweep& sweep, const Tensors& tensors) {
    const Tensor& y = tensors.back();
    const auto result_of = [&](Type type, const Lanes& lanes, size_t given, Value value) {
      const Value result = expression.write(sweep.builder, type, [&](size_t i) {
        return i == given ? value : load(tensors[i], operands[i].scalar, type, lanes);
      });
      return only_copies || expression.fits(operands.back().scalar) ? result : fit_to(result, operands.back().scalar);
    };
    const auto finish = [&](Type type, const Lanes& lanes, size_t given, Value value) {
      y.store(result_of(type, lanes, given, value), lanes);
    };
    if (!only_copies && operands.size() == 2 && ir::is_8_bit(operands[0].scalar) && ir::is_8_bit(operands[1].scalar) &&
        suits_table(sweep.target, tensors[0].layout, y.layout))
      return map_by_table(sweep, tensors[0], y, [&](Value x) { return result_of(x.type, {}, 0, x); });
    // An input that runs another way is transposed in a CPU's registers.
    const int along = y.layout.fastest(y.layout.extents);
    size_t turned = sweep.target.is_gpu() ? tensors.size() - 1 : 0;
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
  return {Nest(views_of(operands, loop.shape), operands.size() - 1), body};
}

Code reduction_code(const Loop& loop) {
  const std::vector<Operand>& operands = loop.operands;
  const std::vector<View> views = views_of(operands, loop.shape);
  const size_t leader = std::ranges::max_element(views, {}, &View::span) - views.begin();
  const Nest nest(views, leader);
  if (!nest.is_looped_safely())
    fail(Fault::unsupported,
         "reducing {} to {} alternates between kept and reduced dimensions more than the limit of five times",
         spell(loop.shape), spell(operands.back().view.shape));
  const auto body = [=](const Sweep& sweep, const Tensors& tensors) {
    const Tensor& y = tensors.back();
    Extents kept = y.layout.extents;
    for (int d = 0; d < rank; ++d) kept[d] = y.layout.strides[d] == 0 ? 1 : kept[d];
    const auto term = [&](Type type, const Lanes& lanes) {
      return loop.expression.write(sweep.builder, type,
                                   [&](size_t i) { return load(tensors[i], operands[i].scalar, type, lanes); });
    };
    const auto finish = [&](Value total, const Lanes& lanes) {
      y.store(fit_to(loop.scale == 1 ? total : total * loop.scale, operands.back().scalar), lanes);
    };
    const Layout visited = dense_layout(y.layout.extents, channels_first);
    loop.kind == Loop::Kind::sum ? sweep.sum("sum", visited, kept, term, finish)
                                 : sweep.maximum("maximum", visited, kept, term, finish);
  };
  return {nest, body};
}

Code resampling_code(const Loop& loop) {
  const std::vector<Operand>& operands = loop.operands;
  const Operand& x = operands.front();
  const Shape& shape = loop.shape;
  const int axis = loop.axis;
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
        source.base.offset.add(builder.fetch(tensors[1].at(run[0].first) + tap, {0, x.view.shape[axis] - 1}), step);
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
      if (sweep.target.is_gpu()) {
        return Sweep{builder, sweep.target, sweep.scalar, 1}.map(
            "resample", layout, [&](Type type, const Lanes& one) { write_run(type, {one}); });
      }
      for_each_point(builder, layout, region.box,
                     [&](const Point& point) { write_run({sweep.scalar, 1}, {{point, dim::width, 1}}); });
    });
  };
  return {Nest(views, views.size() - 1), body};
}

}  // namespace

std::unique_ptr<const Problem> problem_of(Loop loop) {
  if (loop.shape.empty()) {
    loop.shape = {1};
    for (Operand& operand : loop.operands) operand.view = View::dense(loop.shape);
  }
  std::string text = loop.spell();
  std::vector<Argument> arguments = arguments_of(loop);
  const int64_t each =
      loop.is_table(2) ? 2 * loop.operands[1].view.shape[1] : loop.expression.operations() + (loop.reduces() ? 1 : 0);
  const double operations = real(count_of(loop.shape)) * real(each);
  const bool is_idle = count_of(loop.operands.back().view.shape) == 0, has_words = moves_words(loop);
  const ir::Scalar scalar = has_words ? ir::Scalar::u32 : loop.arithmetic();
  if (has_words) split_into_words(loop);
  arguments.front().is_moved_as_words = arguments.back().is_moved_as_words = has_words;
  const Code code = (loop.reduces() ? reduction_code : loop.kind == Loop::Kind::map ? map_code : resampling_code)(loop);
  const auto write = [=, result = static_cast<int>(arguments.size()) - 1](const Sweep& given, const Operands& memory) {
    if (is_idle) return;
    for (int i = 0; i < result; ++i) given.builder.may_coincide(memory[i].base, memory[result].base);
    code.nest.write({given.builder, given.target, scalar, given.elements}, memory, code.body);
  };
  return std::make_unique<companions::Companion>(std::move(text), std::move(arguments), operations, write);
}

}  // namespace cj::loops
