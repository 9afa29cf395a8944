#include "templates/conv/winograd/screen.h"

#include <numbers>

#include "templates/blocks/contraction.h"
#include "templates/conv/winograd/safe_range.h"

namespace cj::conv {
namespace {

/// Sums over all the weights.
enum Total { squares, squared_fractions, nonzeros, total_count };

/// 1 or 0. A NaN counts as 1.
Value is_nonzero(Value value) { return select_equal(value, like(value, 0), like(value, 0), like(value, 1)); }

class Screen {
 public:
  explicit Screen(const Context& context)
      : context_(context), builder_(context.builder), w_(context.w), one_{context.conv.scalar, 1} {
    // The totals do not care for the order of the weights, so contiguous dimensions become one.
    int64_t run = 1;
    for (int i = 0; i < rank * rank; ++i) {
      const int d = i % rank;
      if (w_.layout.extents[d] == 1 || w_.layout.strides[d] != run) continue;
      run *= std::exchange(w_.layout.extents[d], 1);
      along_ = d;
    }
    if (run > 1) w_.layout.extents[along_] = run, w_.layout.strides[along_] = 1;
    type_ = vector_for(context.target, one_.scalar, run);
  }

  Address write() const {
    constexpr int64_t least_weights = 1 << 16, most_parts = 64;
    const Extents& extents = w_.layout.extents;
    const int cut = static_cast<int>(std::ranges::max_element(extents) - extents.begin());
    const auto wanted = static_cast<int64_t>(std::clamp(volume(extents) / least_weights, 1.0, real(most_parts)));
    const int64_t size = round_up(ceil_divide(extents[cut], wanted), type_.lanes);
    const Grid parts({{extents[cut], size}}, context_.target.threads);
    const Address verdict = context_.filter_memory(1 + parts.boxes() * total_count, "screen"), totals = verdict + 1;
    parts.drive(builder_, "screen", context_.filter_phase(), [&](const Grid::Spans& at) {
      add_up(Box(extents).with(cut, at[0]), totals + builder_.divide(at[0].begin, size) * total_count);
    });
    builder_.stage("verdict", context_.filter_phase(), 1, [&](const Index&) {
      builder_.store(verdict_from(totals, parts.boxes()), verdict);
      builder_.guard(builder_.fetch(verdict, {0, 1}), {0, 0}, [&] {
        const Value masked = zero_taps(verdict);
        builder_.store(is_nonzero(masked + repetitive_lines(dim::channel) + repetitive_lines(dim::batch)), verdict);
      });
    });
    return verdict;
  }

 private:
  void add_up(const Box& box, const Address& totals) const {
    const RegisterTile sums(builder_, type_, 1, total_count);
    const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
      tiles(builder_, whole, d == along_ ? type_.lanes : 1, proceed);
    };
    for_each_part(w_.layout, box, cut, [&](const Box& vector) {
      const Value weights = builder_.load(type_, w_.at(vector.origin), vector.extents[along_]);
      const Value fractions = weights - builder_.compute(ir::Op::round, weights);
      builder_.accumulate(sums.sum(0, squares), weights, weights);
      builder_.accumulate(sums.sum(0, squared_fractions), fractions, fractions);
      builder_.assign(sums.sum(0, nonzeros), sums.sum(0, nonzeros) + is_nonzero(weights));
    });
    for (int64_t i = 0; i < total_count; ++i) builder_.store(sum_of_lanes(sums.sum(0, i)), totals + i, 1);
  }

  Value verdict_from(const Address& totals, int64_t parts) const {
    const RegisterTile sums(builder_, one_, 1, total_count);
    builder_.loop(parts, [&](const Index& part) {
      for (int64_t i = 0; i < total_count; ++i)
        builder_.assign(sums.sum(0, i), sums.sum(0, i) + builder_.load(one_, totals + part * total_count + i));
    });
    const auto number = [&](double value) { return builder_.constant(one_, value); };
    // Each comparison fails for a NaN. The margin covers the rounding of the count.
    Value verdict = number(0);
    for (const auto& [less, more] :
         {std::pair{sums.sum(0, squares), number(SafeRange(one_.scalar).most_filter_squares)},
          {number(0), sums.sum(0, squared_fractions)},
          {number(0.2501 * volume(w_.layout.extents)), sums.sum(0, nonzeros)}})
      verdict = select_less(less, more, verdict, number(1));
    return verdict;
  }

  /// The search for a tap's first weight that is not zero ends with the first filter, unless the tap is masked.
  Value zero_taps(const Address& is_zero) const {
    const Tensor& w = context_.w;
    const Extents& all = w.layout.extents;
    const Value masked = builder_.constant(one_, 0);
    for_each_tap([&](const Point& tap) {
      builder_.store(builder_.constant(one_, 1), is_zero);
      builder_.loop(all[dim::batch], [&](const Index& filter) {
        builder_.guard(builder_.fetch(is_zero, {0, 1}), {1, 1}, [&] {
          const Value found = builder_.constant(one_, 0);
          builder_.loop(all[dim::channel], [&](const Index& channel) {
            const Value weight =
                builder_.load(one_, w.at(moved(moved(tap, dim::batch, filter), dim::channel, channel)));
            builder_.assign(found, found + is_nonzero(weight));
          });
          builder_.store(like(found, 1) - is_nonzero(found), is_zero);
        });
      });
      builder_.assign(masked, masked + builder_.load(one_, is_zero));
    });
    return masked;
  }

  /// A line of kernels runs along the channels of one filter, or along the filters of a group for one channel. If its
  /// kernels repeat and x is flat, every addition rounds the same way, and the transforms amplify that drift past what
  /// the guard allows for. A sample of each line tells.
  Value repetitive_lines(int along) const {
    constexpr int64_t samples = 8, least_equal_pairs = 4;
    const Convolution& conv = context_.conv;
    const int64_t length = along == dim::channel ? conv.channels() : conv.filters();
    const Value count = builder_.constant(one_, 0);
    if (length < 2 * samples) return count;
    const int64_t step = (length / samples - 1) | 1;  // odd, so that it meets both halves of an alternating line
    Extents line = conv.w.extents;
    line[dim::batch] = line[dim::channel] = 1;
    line[along] = length;
    grid_of(conv.w.extents, line, 1).for_each_box(builder_, 0, [&](const Grid::Spans& start) {
      // Equal kernels have equal hashes.
      const RegisterTile hashes(builder_, one_, 1, samples);
      for_each_tap([&](Point point) {
        for (const int d : {dim::batch, dim::channel}) point[d] = start[d].begin;
        for (int64_t i = 0; i < samples; ++i) {
          const Value weight = builder_.load(one_, context_.w.at(moved(point, along, i * step)));
          builder_.assign(hashes.sum(0, i), multiply_add(hashes.sum(0, i), std::numbers::ln2, weight));
        }
      });
      const Value pairs = builder_.constant(one_, 0);
      for (int64_t i = 1; i < samples; ++i) {
        const Value hash = hashes.sum(0, i), counts = is_nonzero(hash);
        for (int64_t j = 0; j < i; ++j)
          builder_.assign(pairs, pairs + select_equal(hash, hashes.sum(0, j), counts, like(hash, 0)));
      }
      builder_.assign(count, select_less(pairs, like(pairs, least_equal_pairs), count, like(count, 1)));
    });
    return count;
  }

  void for_each_tap(const std::function<void(const Point&)>& body) const {
    for_each_point(builder_, {}, Box(context_.conv.w.extents).with(dim::batch, {}).with(dim::channel, {}), body);
  }

  const Context& context_;
  Builder& builder_;
  Tensor w_;
  Type one_, type_;
  int along_ = dim::width;
};

}  // namespace

Plans screened(const Convolution& conv, const Target& target, Plans plans) {
  const auto write = [=](Memory memory, const Plan::Write& rest) {
    memory.needs_plain_sums = Screen(memory.with(conv, target)).write();
    rest(memory);
  };
  for (Plan& plan : plans) {
    if (conv.result != Result::w && !conv.is_integer() && plan.schedule.find(winograd.name) != std::string::npos)
      plan = wrap<Memory>("screen", {}, Plans{plan}, write).front();
  }
  return plans;
}

}  // namespace cj::conv
