// The definitions of y, x and w as loop nests, one element at a time. They accept every problem.
#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

enum class Result { y, x, w };

template <Result result>
class Plain {
 public:
  static constexpr std::array knobs{Knob{"terms", 2, 1024}};
  struct Choice {
    int64_t terms;  // in one partial sum
  };
  static std::vector<Choice> propose(const Convolution&, const Target&) { return {{128}}; }

  Plain(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv), target_(target), choice_(choice) {}

  Estimate estimate() const {
    const double elements = volume(results().extents), terms = conv_.products() / std::max(elements, 1.0);
    if (!target_.is_gpu()) return {(4 * conv_.products() + 10 * elements) / real(target_.threads)};
    return {gpu::cycles(target_.gpu, {.threads = elements,
                                      .instructions = 60 + 12 * terms,
                                      .waits = 1 + terms / 2,
                                      .cache_bytes = 64 * terms,
                                      .memory_bytes = conv_.bytes()})};
  }

  void build(const Site& given) const {
    Builder& builder = given.builder;
    Site site = given;
    if (conv_.is_filter_constant) site.w = given.copy_of_filter(channels_first);
    const auto compute = [&](const Lanes& element) {
      const Value sum = builder.constant({conv_.scalar, 1}, 0);
      add_terms(site, sum, element.first);
      if (result == Result::w) return site.w.update(sum, element, conv_.accumulate);
      Site output = site;
      if (result == Result::x) output.y = site.x;
      finish(output, sum, element);
    };
    if (target_.is_gpu()) return gpu::for_each_vector(builder, "plain", ir::Phase::run, results(), 1, compute);
    const Grid grid = grid_of(results().extents, {1, 1, 1, 1, 1}, target_.threads);
    builder.stage("plain", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        compute({{at[0].begin, at[1].begin, at[2].begin, at[3].begin, at[4].begin}, dim::width, 1});
      });
    });
  }

 private:
  /// One product's place in each tensor.
  struct Term {
    Point x, w, y;
    Index group;
  };

  const Layout& results() const { return result == Result::y ? conv_.y : result == Result::x ? conv_.x : conv_.w; }

  /// Loops over the one of batch, channels and filters that the element lacks.
  void add_terms(const Site& site, Value sum, const Point& element) const {
    Builder& builder = site.builder;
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
      add_along(site, partial, first_axis, term);
    });
  }

  /// Loops over the taps, or for w over the outputs, along the axes from `d` on.
  void add_along(const Site& site, Value sum, int d, const Term& term) const {
    Builder& builder = site.builder;
    if (d == rank) {
      const Tensor w = conv_.is_filter_constant ? site.w : site.filters_of(term.group);
      const Value first = builder.load(sum.type, result == Result::x ? site.y.at(term.y) : site.x.at(term.x));
      return builder.accumulate(sum, first,
                                builder.load(sum.type, result == Result::w ? site.y.at(term.y) : w.at(term.w)));
    }
    const Axis& axis = conv_.window[d];
    add_in_tree(sum, {0, result == Result::w ? axis.output : axis.kernel}, choice_.terms,
                [&](Value partial, const Index& i) {
                  Term next = term;
                  (result == Result::w ? next.y : next.w)[d] = conv_.tap(d, i);
                  const auto proceed = [&] { add_along(site, partial, d + 1, next); };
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

constinit const Variant plain = Variant::of<Plain<Result::y>>("plain");
constinit const Variant gather = Variant::of<Plain<Result::x>>("gather");
constinit const Variant gradient::plain = Variant::of<Plain<Result::w>>("plain");

}  // namespace cj::conv
