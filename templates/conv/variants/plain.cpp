// The definition as a loop nest, one element at a time. It accepts every problem.
#include "templates/conv/output.h"
#include "templates/copy.h"
#include "templates/cost.h"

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

  Estimate estimate() const { return {(4 * conv_.products() + 10 * volume(conv_.y.extents)) / real(target_.threads)}; }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Tensor w = conv_.is_filter_constant ? packed_filter(site) : site.w;
    const Extents& y = conv_.y.extents;
    const Grid grid({{y[0], 1}, {conv_.groups, 1}, {conv_.filters(), 1}, {y[2], 1}, {y[3], 1}, {y[4], 1}},
                    target_.threads);
    builder.stage("plain", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Point output{at[0].begin, at[1].begin * conv_.filters() + at[2].begin, at[3].begin, at[4].begin,
                           at[5].begin};
        const Value sum = builder.constant({conv_.scalar, 1}, 0);
        add_products(site, w, sum, dim::channel,
                     moved(output, dim::channel, at[1].begin * conv_.channels() - output[dim::channel]),
                     {output[dim::channel]});
        finish(site, sum, {output, dim::width, 1});
      });
    });
  }

 private:
  Tensor packed_filter(const Site& site) const {
    const Layout layout = dense_layout(conv_.w.extents, channels_first);
    const Tensor packed{&site.builder, site.filter_memory(layout.span(), "plain"), layout};
    site.builder.stage("pack", ir::Phase::prepare, 1,
                       [&](const Index&) { copy_box(target_, conv_.scalar, site.w, Box(layout.extents), packed); });
    return packed;
  }

  /// Adds what `term` adds for each index, through a tree of partial sums.
  void add_terms(Builder& builder, Value sum, const Span& span,
                 const std::function<void(Value, const Index&)>& term) const {
    if (span.size == 1) return term(sum, span.begin);
    const Value partial = like(sum, 0);
    tiles(builder, span, ceil_divide(span.size, choice_.terms),
          [&](const Span& part) { add_terms(builder, partial, part, term); });
    builder.assign(sum, sum + partial);
  }

  /// Loops over the filter's dimensions from `d` on. In those, `input` still has the output's position.
  void add_products(const Site& site, const Tensor& w, Value sum, int d, const Point& input,
                    const Point& weight) const {
    Builder& builder = site.builder;
    if (d == rank) {
      const Value x = builder.load(sum.type, site.x.at(input));
      return builder.accumulate(sum, x, builder.load(sum.type, w.at(weight)));
    }
    add_terms(builder, sum, {0, conv_.w.extents[d]}, [&](Value partial, const Index& i) {
      Point next = input;
      next[d] = d == dim::channel ? input[d] + i : conv_.window[d].position(input[d], i);
      builder.guard(next[d], {0, conv_.x.extents[d] - 1},
                    [&] { add_products(site, w, partial, d + 1, next, moved(weight, d, i)); });
    });
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
};

}  // namespace

constinit const Variant plain = variant_of<Plain>("plain");

}  // namespace cj::conv
