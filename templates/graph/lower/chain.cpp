#include "templates/graph/lower/chain.h"

#include <map>

namespace cj::graph {
namespace {

/// The slowest dimension but the first in the largest of a step's tensors, and of those in one that it shares with
/// another step. It is 0 for a matrix.
int row_dimension(const Step& step, std::span<const Step* const> chain) {
  const auto weight = [&](const Place& place) {
    const auto shares = [&](const Step* other) {
      return other != &step && std::ranges::count(other->places, place.storage, &Place::storage) > 0;
    };
    return std::pair(std::min(count_of(place.view.shape), place.view.span()), std::ranges::any_of(chain, shares));
  };
  const Loop* const loop = std::get_if<Loop>(&step.work);
  if (!loop || loop->shape.size() < 3) return 0;
  const View& view = std::ranges::max_element(step.places, {}, weight)->view;
  if (view.shape.size() != loop->shape.size()) return 0;  // a table
  const Axes order = view.order();
  const auto found = std::ranges::find_if(order, [&](int d) { return d > 0 && view.strides[d] != 0; });
  return found == order.end() ? 0 : *found;
}

}  // namespace

Chain::Chain(std::span<const Step* const> steps, std::function<bool(size_t)> is_private)
    : is_private_(std::move(is_private)) {
  for (const Step* step : steps) steps_.emplace_back(*step, row_dimension(*step, steps));
  const Step& last = *steps.back();
  const Loop* const loop = std::get_if<Loop>(&last.work);
  if (!loop || !loop->reduces() || last.places.size() == 1 || count_of(loop->shape) == 0) return;
  const int d = row_dimension(last, steps);
  const Place& result = last.places.back();
  if (d == 0 || result.view.shape[d] > 1 || result.view.shape[0] != loop->shape[0]) return;

  Shape shape = result.view.shape;
  shape[d] = loop->shape[d];
  Axes order = result.view.order();
  std::erase_if(order, [&](int other) { return other == 0 || other == d; });
  order.insert(order.begin(), {0, d});
  Step each = last;
  each.places.back() = {row_totals, View::dense(shape, order)};
  std::get<Loop>(each.work).scale = 1;
  const Loop total{loop->kind, shape, {loop->operands.back(), loop->operands.back()}, Expression::copy(), loop->scale};
  total_ = Step{total, {each.places.back(), result}, last.phase, last.node};
  steps_.back() = Rows(by_rows_.emplace(std::move(each)), d);
}

int64_t Chain::strips(int64_t height) const {
  const Rows& rows = leader();
  return height < rows.height() ? rows.images() * ceil_divide(rows.height(), height)
                                : ceil_divide(rows.images(), height / rows.height());
}

int64_t Chain::rows_after(const Rows& rows, int64_t height, int64_t strips) const {
  const int64_t image = leader().height(), in_image = ceil_divide(image, height), all = leader().count();
  const int64_t own = height < image ? strips / in_image * image + strips % in_image * height
                                     : std::min(strips * (height / image) * image, all);
  return static_cast<int64_t>(static_cast<Number>(own) * rows.count() / all);
}

const Step* Chain::writer_of(size_t storage) const {
  const auto found =
      std::ranges::find(steps_, storage, [](const Rows& rows) { return rows.step().places.back().storage; });
  return found == steps_.end() ? nullptr : &found->step();
}

std::vector<std::vector<Step>> Chain::parts_of_strip(int64_t height, int64_t strip, std::vector<int64_t>& done) const {
  std::vector<std::vector<Step>> parts(steps_.size());
  for (size_t i = steps_.size(); i-- > 0;) {
    const size_t result = steps_[i].step().places.back().storage;
    const auto reads_it = [&](const Rows& later) { return later.step().reads(result); };
    // A step that feeds others goes only as far as they need. The rest keep pace with the leader.
    const bool feeds = std::any_of(steps_.begin() + static_cast<ptrdiff_t>(i) + 1, steps_.end(), reads_it);
    int64_t goal = feeds ? done[i] : rows_after(steps_[i], height, strip + 1);
    if (strip + 1 == strips(height)) goal = steps_[i].count();
    for (const std::vector<Step>& later : std::span(parts).subspan(i + 1)) {
      for (const Step& part : later) {
        for (const auto& [storage, view] : std::span(part.places).first(part.places.size() - 1))
          goal = std::max(goal, storage == result ? steps_[i].rows_before(view.offset + view.span()) : 0);
      }
    }
    parts[i] = steps_[i].cut(std::exchange(done[i], goal), goal);
  }
  return parts;
}

/// Drops the rows that no step needs any more, and moves the others to the start.
void Chain::slide(size_t storage, Buffer& buffer, const std::vector<int64_t>& done, Steps& out) const {
  int64_t start = INT64_MAX;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const std::vector<Place>& places = steps_[i].step().places;
    for (size_t argument = 0; done[i] < steps_[i].count() && argument < places.size(); ++argument) {
      if (places[argument].storage == storage) start = std::min(start, steps_[i].least_offset(argument, done[i]));
    }
  }
  const int64_t kept = buffer.end - start;
  if (start - buffer.start < kept) return;  // the copy would overlap itself
  if (kept > 0) {
    const Place to{storage, View::dense({kept})}, from{storage, {{kept}, to.view.strides, start - buffer.start}};
    out.steps.push_back(step_of({.shape = {kept}}, {from, to}, out.storages, writer_of(storage)->node));
    out.steps.back().is_slide = true;
  }
  buffer.start = start;
}

void Chain::write(int64_t height, Steps& out) const {
  const size_t totals = out.storages.size();
  if (by_rows_) {
    const ir::Scalar scalar = std::get<Loop>(by_rows_->work).operands.back().scalar;
    out.storages.push_back({.scalar = scalar, .elements = by_rows_->places.back().view.span()});
  }
  std::map<size_t, Buffer> buffers;  // by storage
  const auto add = [&](Step step) {
    for (auto& [storage, view] : step.places) {
      if (is_buffered(storage)) {
        Buffer& buffer = buffers[storage];
        buffer.end = std::max(buffer.end, view.offset + view.span());
        buffer.elements = std::max(buffer.elements, buffer.end - buffer.start);
        view.offset -= buffer.start;
      }
      if (storage == row_totals) storage = totals;
    }
    out.steps.push_back(std::move(step).described());
  };
  std::vector<int64_t> done(steps_.size());
  for (int64_t strip = 0; strip < strips(height); ++strip) {
    for (auto& [storage, buffer] : buffers) slide(storage, buffer, done, out);
    for (std::vector<Step>& parts : parts_of_strip(height, strip, done)) std::ranges::for_each(parts, add);
  }
  if (total_) add(*total_);
  for (const auto& [storage, buffer] : buffers) out.storages[storage].elements = buffer.elements;
}

}  // namespace cj::graph
