// The definitions of y, x and w as loop nests, one element at a time. They accept every problem.
#include "templates/blocks/contraction.h"
#include "templates/conv/context.h"
#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

class Plain {
 public:
  static constexpr std::array knobs{Knob{"terms", 2, 1024}};
  struct Choice {
    int64_t terms;  // in one partial sum
  };
  static std::vector<Choice> propose(const Convolution&, const Target&) { return {{128}}; }

  Plain(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv), target_(target), choice_(choice) {}

  void count(const Tally& tally) const {
    const double elements = volume(conv_.result_layout().extents), terms = conv_.products() / std::max(elements, 1.0);
    if (target_.is_gpu()) {
      return gpu::count(tally, {.kind = Price::gpu_plain,
                                .threads = elements,
                                .instructions = 60 + 12 * terms,
                                .waits = 1 + terms / 2,
                                .cache_bytes = 64 * terms,
                                .memory_bytes = conv_.bytes()});
    }
    tally.add(Price::scalar_product, conv_.products() / real(target_.threads));
    // For x, each tap is tested along each axis, until one has no output for it.
    double tests = conv_.result == Result::x ? elements * real(conv_.filters()) / real(target_.threads) : 0;
    for (const Axis& axis : std::span(conv_.window).subspan(first_axis)) {
      if (!axis.is_pointwise()) tally.add(Price::scalar_test, tests *= real(axis.kernel));
      tests *= real(axis.output) / real(axis.input);
    }
    tally.add(Price::scalar_result, elements / real(target_.threads));
  }

  void build(const Context& given) const {
    Builder& builder = given.builder;
    Context context = given;
    if (conv_.is_filter_constant) context.w = given.copy_of_filter(channels_first);
    const auto compute = [&](const Lanes& element) {
      const Value sum = builder.constant({conv_.scalar, 1}, 0);
      add_terms(context, sum, element.first);
      context.result.finish(sum, element);
    };
    const Layout& results = conv_.result_layout();
    if (target_.is_gpu()) return gpu::for_each_vector(builder, "plain", ir::Phase::run, results, 1, compute);
    grid_of(results.extents, {1, 1, 1, 1, 1}, target_.threads)
        .drive(builder, "plain", ir::Phase::run,
               [&](const Grid::Spans& at) { compute({Box(at).origin, dim::width, 1}); });
  }

 private:
  /// One product's place in each tensor.
  struct Term {
    Point x, w, y;
    Index group;
  };

  /// Loops over the one of batch, channels and filters that the element lacks.
  void add_terms(const Context& context, Value sum, const Point& element) const {
    Builder& builder = context.builder;
    const Result result = conv_.result;
    const int64_t channels = conv_.channels(), filters = conv_.filters();
    Term term{element, element, element,
              builder.divide(element[result == Result::w ? dim::batch : dim::channel],
                             result == Result::x ? channels : filters)};
    const int64_t count = result == Result::y ? channels : result == Result::x ? filters : conv_.y.extents[dim::batch];
    add_in_tree(sum, {0, count}, choice_.terms, [&](Value partial, const Index& i) {
      if (result == Result::w) term.x[dim::batch] = term.y[dim::batch] = i;
      if (result != Result::y)
        term.y[dim::channel] = result == Result::x ? term.group * filters + i : element[dim::batch];
      if (result != Result::x)
        term.x[dim::channel] = term.group * channels + (result == Result::y ? i : element[dim::channel]);
      term.w[dim::batch] = term.y[dim::channel];
      term.w[dim::channel] = term.x[dim::channel] - term.group * channels;
      add_along(context, partial, first_axis, term);
    });
  }

  /// Loops over the taps, or for w over the outputs, along the axes from `d` on.
  void add_along(const Context& context, Value sum, int d, const Term& term) const {
    Builder& builder = context.builder;
    const Result result = conv_.result;
    if (d == rank) {
      const Tensor w = conv_.is_filter_constant ? context.w : context.filters_of(term.group);
      Value first = builder.load(sum.type, result == Result::x ? context.y.at(term.y) : context.x.at(term.x));
      if (conv_.zero != 0) first = first + real(-conv_.zero);
      return builder.accumulate(sum, first,
                                builder.load(sum.type, result == Result::w ? context.y.at(term.y) : w.at(term.w)));
    }
    const Axis& axis = conv_.window[d];
    add_in_tree(sum, {0, result == Result::w ? axis.output : axis.kernel}, choice_.terms,
                [&](Value partial, const Index& i) {
                  Term next = term;
                  (result == Result::w ? next.y : next.w)[d] = conv_.tap(d, i);
                  const auto proceed = [&] { add_along(context, partial, d + 1, next); };
                  if (result != Result::x) {
                    next.x[d] = axis.position(next.y[d], result == Result::w ? next.w[d] : i);
                    return builder.guard(next.x[d], axis.inside(), proceed);
                  }
                  const Index start = term.x[d] - axis.position(0, i);
                  builder.guard(builder.modulo(start, axis.stride), {0, 0}, [&] {
                    next.y[d] = builder.divide(start, axis.stride);
                    builder.guard(next.y[d], {0, axis.output - 1}, proceed);
                  });
                });
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
};

}  // namespace

constinit const Variant plain = Variant::of<Plain>("plain");
constinit const Variant gather = Variant::of<Plain>("gather");
constinit const Variant gradient::plain = Variant::of<Plain>("plain");

}  // namespace cj::conv
