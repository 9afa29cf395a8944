#include "templates/conv/gradient/leaf.h"

namespace cj::conv::gradient {

std::pair<Index, Index> outputs_inside(Builder& builder, const Axis& axis, const Span& outputs, const Index& tap) {
  if (!axis.is_padded()) return {outputs.begin, outputs.begin + outputs.size};
  const Index ahead = Index(axis.stride - 1) - axis.position(0, tap);
  const Index begin = builder.max(outputs.begin, builder.divide(ahead, axis.stride));
  return {begin, builder.min(outputs.begin + outputs.size, builder.divide(ahead + axis.input, axis.stride))};
}

std::vector<int64_t> part_counts(const Target& target, int64_t blocks) {
  if (blocks % target.threads == 0) return {1};
  std::vector<int64_t> counts{1, target.threads};
  if (const int64_t few = target.threads / blocks; 1 < few && few < target.threads) counts.push_back(few);
  return counts;
}

Leaf::Leaf(const char* name, const Convolution& conv, const Target& target, const Shape& shape)
    : conv_(conv),
      target_(target),
      inputs_(box_extents(conv, shape.groups * shape.channels, shape.box)),
      outputs_(box_extents(conv, shape.groups * shape.filters, shape.box)),
      name_(name),
      shape_(shape),
      boxes_(grid_of(Box(conv.y.extents).with(dim::channel, {}).extents, box_extents(conv, 1, shape.box),
                     std::min(shape.parts, target.threads))),
      blocks_({{conv.groups, shape.groups}, {conv.filters(), shape.filters}, {conv.channels(), shape.channels}},
              target.threads / boxes_.tasks()) {}

const char* Leaf::objection_to_sums(int64_t terms, double amplification, double elements) const {
  if (elements * real(boxes_.tasks() > 1 ? blocks_.boxes() : 1) > 0x1p27) return "the sums take too much memory";
  if (!conv_.is_accurate(terms + boxes_.boxes() / boxes_.tasks() + boxes_.tasks(), amplification))
    return "a sum is too long to be accurate";
  return x_.objection() ? x_.objection() : y_.objection();
}

std::pair<Tally, Tally> Leaf::count_blocks(const Tally& tally, double sums_bytes) const {
  const auto of = [&](const Grid& grid, double exact) {
    return (exact + tally[Price::gradient_short_block] * (real(grid.boxes()) - exact)) * grid.largest_share();
  };
  const Tally block = tally.times(of(blocks_, volume(conv_.w.extents) / real(conv_.taps()) / real(shape_.groups) /
                                                  real(shape_.filters) / real(shape_.channels)));
  const Tally visit = block.times(of(boxes_, real(conv_.pixels()) / volume(box_extents(conv_, 1, shape_.box))));
  visit.step("driver").add(Price::gradient_block);
  if (boxes_.tasks() == 1) return {visit, block.step("sink")};
  const double blocks = real(blocks_.boxes()), threads = real(target_.threads);
  tally.step("add parts").add(Price::fork, adds_in_slices() ? 2 : 1);
  tally.step("add parts").fetch(2 * real(boxes_.tasks()) * sums_bytes * blocks / threads, 2 * real(target_.l2_bytes));
  return {visit, tally.times(std::ceil(blocks / threads)).step("sink")};
}

std::function<void(const Leaf::Visit&)> ProductLeaf::open(const Context& context, const Source::Read& x,
                                                          const Source::Read& y) const {
  return [=, this, &context](const Visit& visit) {
    sweep({visit, x(visit.pixels.with(dim::channel, visit.x)), y(visit.pixels.with(dim::channel, visit.y)),
           Tensor{&context.builder, visit.sums, sums_layout()}.placed_at(visit.weights.origin)});
  };
}

Leaf::Block Leaf::block_at(const Grid::Spans& at, const Address& sums) const {
  const Span &groups = at[0], &filters = at[1], &channels = at[2];
  const Span y{groups.begin * conv_.filters() + filters.begin, groups.size * filters.size};
  return {groups,
          {groups.begin * conv_.channels() + channels.begin, groups.size * channels.size},
          y,
          Box(conv_.w.extents).with(dim::batch, y).with(dim::channel, channels),
          sums};
}

void Leaf::build(const Context& context) const {
  Builder& builder = context.builder;
  const int64_t parts = boxes_.tasks(), size = round_up(sums_elements(), line_elements(conv_.scalar));
  const Address shared =
      parts == 1 ? Address{} : builder.scratch("parts", conv_.scalar, size * parts * blocks_.boxes());
  const auto parts_of = [&](const Grid::Spans& at) {
    Index number = builder.divide(at[0].begin, shape_.groups);
    number = number * ceil_divide(conv_.filters(), shape_.filters) + builder.divide(at[1].begin, shape_.filters);
    number = number * ceil_divide(conv_.channels(), shape_.channels) + builder.divide(at[2].begin, shape_.channels);
    return shared + number * (parts * size);
  };
  const auto grid = [&](int64_t copies, int64_t tasks) {
    return Grid({{conv_.groups, shape_.groups},
                 {conv_.filters(), shape_.filters},
                 {conv_.channels(), shape_.channels},
                 {copies, 1}},
                tasks, {3, 0, 1, 2, 4, 5});
  };

  grid(parts, parts * blocks_.tasks()).drive(builder, name_, ir::Phase::run, [&] {
    const Address own = parts == 1 ? builder.task_scratch("sums", conv_.scalar, size) : Address{};
    const Source::Read x = x_.open(target_, context.x), y = y_.open(target_, context.y);
    const auto add = open(context, x, y);
    const auto finish = parts == 1 ? open_finish(context) : nullptr;
    return [&, own, add, finish](const Grid::Spans& at) {
      const Block block = block_at(at, parts == 1 ? own : parts_of(at) + at[3].begin * size);
      boxes_.for_each_counted_box(builder, at[3].begin, [&](const Grid::Spans& pixels, const Index& earlier) {
        add({block, Box(pixels), earlier});
      });
      if (finish) finish(block);
    };
  });
  if (parts == 1) return;

  const Type type = vector_for(target_, conv_.scalar, cache_line_bytes);
  const auto add_parts = [&](const Address& sums, int64_t elements) {
    constexpr int64_t most_vectors = 8;  // so that their chains of additions overlap
    tiles(builder, {0, elements / type.lanes}, most_vectors, [&](const Span& vectors) {
      const auto at = [&](const Index& part, int64_t i) {
        return sums + part * size + (vectors.begin + i) * type.lanes;
      };
      std::vector<Value> totals(vectors.size);
      for (int64_t i = 0; i < vectors.size; ++i) totals[i] = builder.load(type, at(0, i));
      builder.loop(1, parts, [&](const Index& part) {
        for (int64_t i = 0; i < vectors.size; ++i)
          builder.assign(totals[i], totals[i] + builder.load(type, at(part, i)));
      });
      for (int64_t i = 0; i < vectors.size; ++i) builder.store(totals[i], at(0, i));
    });
  };
  if (adds_in_slices()) {
    const int64_t slice = round_up(ceil_divide(size, target_.threads / blocks_.boxes()), line_elements(conv_.scalar));
    Grid({{blocks_.boxes(), 1}, {size, slice}}, target_.threads)
        .drive(builder, "add_parts", ir::Phase::run, [&](const Grid::Spans& at) {
          add_parts(shared + at[0].begin * (parts * size) + at[1].begin, at[1].size);
        });
  }
  grid(1, target_.threads).drive(builder, "finish", ir::Phase::run, [&] {
    return [&, finish = open_finish(context)](const Grid::Spans& at) {
      if (!adds_in_slices()) add_parts(parts_of(at), size);
      finish(block_at(at, parts_of(at)));
    };
  });
}

}  // namespace cj::conv::gradient
