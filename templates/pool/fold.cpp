#include "templates/pool/fold.h"

#include <cmath>

#include "compiler/ir/math.h"

namespace cj::pool {
namespace {

using Results = std::vector<Fold::Result>;

void merge(const Fold& fold, const Fold::Result& total, const Fold::Result& next, bool is_first) {
  Builder& builder = fold.builder;
  const bool is_marked = fold.combine == Fold::Combine::marked_max;
  const auto if_ousting = [&](Value then, Value otherwise) {
    return is_first ? then : builder.compute(ir::Op::select_evicts, next.value, total.value, then, otherwise);
  };
  if (is_marked) builder.assign(total.mark, if_ousting(next.mark, total.mark));
  if (is_marked || is_first) return builder.assign(total.value, if_ousting(next.value, total.value));
  builder.assign(total.value,
                 fold.combine == Fold::Combine::sum ? total.value + next.value : ir::maximum(total.value, next.value));
}

class Folder {
 public:
  Folder(const Fold& fold, const Box& patch) : fold_(fold), builder_(fold.builder), patch_(patch) {
    for (int d = first_axis; d < rank; ++d) {
      walks_[d] = fold.walk(d, patch[d]);
      for (int64_t i = 0; is_marked() && i < patch.extents[d]; ++i)
        firsts_[d].push_back(fold.first_mark_of(d, patch.origin[d] + i));
    }
  }

  Results at_once() const {
    Results totals = fresh_totals(first_axis);
    add_terms(first_axis, patch_.origin, totals);
    return totals;
  }

  /// `source` has the positions along the axes before `d`.
  Results along(int d, const Point& source) const {
    if (d < rank) return over_steps(d, source, 0, walks_[d].steps, walks_[d].most_steps);
    Results terms;
    for (const Lanes& lanes : vectors_at(source)) terms.push_back({fold_.term(lanes, std::ssize(terms)), {}});
    return terms;
  }

 private:
  bool is_marked() const { return fold_.combine == Fold::Combine::marked_max; }

  void add_terms(int d, Point source, const Results& totals) const {
    if (d == rank) {
      for (int64_t i = 0; const Lanes& lanes : vectors_at(source)) {
        merge(fold_, totals[i], {fold_.term(lanes, i), {}}, false);
        ++i;
      }
      return;
    }
    builder_.loop(0, walks_[d].steps, [&](const Index& step) {
      walks_[d].take(step, [&](const Index& position, const std::vector<Walk::Use>&) {
        source[d] = position;
        add_terms(d + 1, source, totals);
      });
    });
  }

  std::vector<Lanes> vectors_at(const Point& source) const {
    Box one = patch_;
    for (int axis = first_axis; axis < rank; ++axis) one = one.with(axis, {source[axis]});
    return vectors_of(one, fold_.along, fold_.type);
  }

  Results fresh_totals(int d) const {
    int64_t count = ceil_divide(patch_.extents[fold_.along], fold_.type.lanes);
    for (int axis = d; axis < rank; ++axis) count *= patch_.extents[axis];
    Results totals(count);
    for (Fold::Result& total : totals)
      total.value = builder_.constant(fold_.type, fold_.combine == Fold::Combine::sum ? 0 : -INFINITY);
    if (is_marked()) mark_firsts(totals, d);
    return totals;
  }

  Results over_steps(int d, Point source, const Index& begin, const Index& end, int64_t most) const {
    Results totals = fresh_totals(d);
    constexpr int64_t longest_sum = 256;
    if (fold_.combine == Fold::Combine::sum && most > longest_sum) {
      const int64_t size = std::max(ceil_divide(most, longest_sum), longest_sum);
      builder_.loop(0, builder_.divide(end - begin + (size - 1), size), [&](const Index& part) {
        const Index first = begin + part * size;
        const Results parts = over_steps(d, source, first, builder_.min(first + size, end), size);
        for (size_t i = 0; i < totals.size(); ++i) merge(fold_, totals[i], parts[i], false);
      });
      return totals;
    }

    std::vector<bool> is_fresh(patch_.extents[d], most == 1 && !(is_marked() && walks_[d].overhangs));
    builder_.loop(begin, end, [&](const Index& step) {
      walks_[d].take(step, [&](const Index& position, const std::vector<Walk::Use>& uses) {
        source[d] = position;
        const Results inner = along(d + 1, source);
        for (const auto& [target, tap] : uses) {
          const Index mark = is_marked() ? fold_.mark_of(d, position, tap) : 0;
          for (size_t i = 0; i < inner.size(); ++i)
            merge(fold_, totals[target * inner.size() + i], marked(inner[i], mark), is_fresh[target]);
          is_fresh[target] = false;
        }
      });
    });
    return totals;
  }

  /// Nothing ousts the first element of a window of -infinity.
  void mark_firsts(Results& totals, int d) const {
    std::vector<Index> marks{0};
    for (int axis = d; axis < rank; ++axis) {
      std::vector<Index> finer;
      for (const Index& outer : marks) {
        for (const Index& first : firsts_[axis]) finer.push_back(outer + first);
      }
      marks = std::move(finer);
    }
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i].mark = builder_.number(fold_.type, marks[i * marks.size() / totals.size()]);
  }

  Fold::Result marked(Fold::Result result, const Index& mark) const {
    if (!is_marked() || (result.mark.builder && mark == 0)) return result;
    const Value number = builder_.number(fold_.type, mark);
    return {result.value, result.mark.builder ? result.mark + number : number};
  }

  const Fold& fold_;
  Builder& builder_;
  const Box& patch_;
  std::array<Walk, rank> walks_;
  std::array<std::vector<Index>, rank> firsts_;
};

}  // namespace

std::vector<Fold::Result> Fold::operator()(const Box& patch) const {
  const Folder folder(*this, patch);
  return at_once ? folder.at_once() : folder.along(first_axis, patch.origin);
}

void Fold::merge_apart(const Result& total, const Result& other) const {
  if (combine != Combine::marked_max) return merge(*this, total, other, false);
  const auto earlier = [&](Value then, Value otherwise) {
    return select_less(other.mark, total.mark, then, otherwise);
  };
  const Result first{earlier(other.value, total.value), earlier(other.mark, total.mark)};
  const Result second{earlier(total.value, other.value), earlier(total.mark, other.mark)};
  merge(*this, total, first, true);
  merge(*this, total, second, false);
}

}  // namespace cj::pool
