#include "templates/conv/gradient/reduction.h"

#include "templates/blocks/copy.h"

namespace cj::conv::gradient {

Convolution reading_y(const Convolution& conv) {
  Convolution reader = conv;
  reader.x = conv.y;
  for (int d = first_axis; d < rank; ++d) reader.window[d] = {.input = conv.y.extents[d], .output = conv.y.extents[d]};
  return reader;
}

Site reading_y(const Site& site, const Convolution& reader) {
  Site y_site = site.for_same_memory(reader);
  y_site.x = site.y;
  return y_site;
}

void Visit::add(const std::vector<std::pair<Value, Address>>& terms) const {
  Builder& builder = *terms.front().first.builder;
  builder.guard(earlier, {.min = 1}, [&] {
    for (const auto& [value, address] : terms) builder.assign(value, value + builder.load(value.type, address));
  });
  for (const auto& [value, address] : terms) builder.store(value, address);
}

std::vector<int64_t> Reduction::part_counts(const Target& target, int64_t blocks) {
  if (blocks % target.threads == 0) return {1};
  std::vector<int64_t> counts{1, target.threads};
  if (const int64_t few = target.threads / blocks; 1 < few && few < target.threads) counts.push_back(few);
  return counts;
}

Reduction::Reduction(const Convolution& conv, const Target& target, const Shape& shape)
    : conv_(conv),
      target_(target),
      shape_(shape),
      boxes_(grid_of(
          box_extents(conv, 1, {conv.y.extents[dim::depth], conv.y.extents[dim::height], conv.y.extents[dim::width]},
                      conv.y.extents[dim::batch]),
          box_extents(conv, 1, shape.box), std::min(shape.parts, target.threads))),
      blocks_({{conv.groups, shape.groups}, {conv.filters(), shape.filters}, {conv.channels(), shape.channels}},
              target.threads / boxes_.tasks()) {}

const char* Reduction::objection(int64_t terms, double amplification, double sums_elements) const {
  if (sums_elements * real(boxes_.tasks() > 1 ? blocks_.boxes() : 1) > 0x1p27) return "the sums take too much memory";
  return conv_.is_accurate(terms + boxes_.boxes() / boxes_.tasks() + boxes_.tasks(), amplification)
             ? nullptr
             : "a sum is too long to be accurate";
}

double Reduction::cycles(double visiting, double finishing, double sums_bytes) const {
  const auto count = [](double exact, int64_t whole) { return 0.8 * exact + 0.2 * real(whole); };
  const double blocks = count(
      volume(conv_.w.extents) / real(conv_.taps()) / real(shape_.groups) / real(shape_.filters) / real(shape_.channels),
      blocks_.boxes());
  const double boxes = count(real(conv_.pixels()) / volume(box_extents(conv_, 1, shape_.box)), boxes_.boxes());
  const double parts = real(boxes_.tasks());
  constexpr double finding_the_box = 30, second_stage = 5000;
  const double adding = parts == 1 ? 0 : 2 * parts * fetch_cycles(target_, sums_bytes, 2 * real(target_.l2_bytes));
  return blocks * blocks_.largest_share() *
             (boxes * boxes_.largest_share() * (visiting + finding_the_box) + finishing + adding) +
         (parts > 1 ? second_stage : 0);
}

void Reduction::write(const Site& site, const std::string& name, int64_t sums_elements,
                      const std::function<Adder()>& adder, const std::function<Finisher()>& finisher) const {
  Builder& builder = site.builder;
  const Type type = vector_for(target_, conv_.scalar, cache_line_bytes);
  const int64_t parts = boxes_.tasks(), size = round_up(sums_elements, cache_line_bytes / conv_.element_bytes());
  const Address shared =
      parts == 1 ? Address{} : builder.scratch("parts", conv_.scalar, size * parts * blocks_.boxes());
  const auto parts_of = [&](const Block& block) {
    Index number = builder.divide(block.groups.begin, shape_.groups);
    number =
        number * ceil_divide(conv_.filters(), shape_.filters) + builder.divide(block.filters.begin, shape_.filters);
    number =
        number * ceil_divide(conv_.channels(), shape_.channels) + builder.divide(block.channels.begin, shape_.channels);
    return shared + number * (parts * size);
  };

  builder.stage(name, ir::Phase::run, blocks_.tasks() * parts, [&](const Index& task) {
    const Address own = parts == 1 ? builder.task_scratch("sums", conv_.scalar, size) : Address{};
    const Adder add = adder();
    const Finisher finish = parts == 1 ? finisher() : Finisher{};
    const Index part = builder.modulo(task, parts);
    blocks_.for_each_box(builder, builder.divide(task, parts), [&](const Grid::Spans& cut) {
      const Block block{cut[0], cut[1], cut[2]};
      const Address sums = parts == 1 ? own : parts_of(block) + part * size;
      boxes_.for_each_counted_box(builder, part, [&](const Grid::Spans& at, const Index& earlier) {
        add({block, Box(at[0], {}, at[2], at[3], at[4]), sums, earlier});
      });
      if (finish) finish(block, sums);
    });
  });
  if (parts == 1) return;

  const Grid all(
      {{conv_.groups, shape_.groups}, {conv_.filters(), shape_.filters}, {conv_.channels(), shape_.channels}},
      target_.threads);
  builder.stage("add_parts", ir::Phase::run, all.tasks(), [&](const Index& task) {
    const Finisher finish = finisher();
    all.for_each_box(builder, task, [&](const Grid::Spans& cut) {
      const Block block{cut[0], cut[1], cut[2]};
      const Address sums = parts_of(block);
      builder.loop(size / type.lanes, [&](const Index& i) {
        const Value sum = builder.load(type, sums + i * type.lanes);
        builder.loop(1, parts, [&](const Index& part) {
          builder.assign(sum, sum + builder.load(type, sums + part * size + i * type.lanes));
        });
        builder.store(sum, sums + i * type.lanes);
      });
      finish(block, sums);
    });
  });
}

void Reduction::write(const Site& site, const std::string& name, const Layout& sums, const Staging& staging,
                      const std::function<void(const Pass&)>& sweep,
                      const std::function<void(const Box&, const Tensor&)>& finish) const {
  const Convolution y_reader = reading_y(conv_);
  const Site y_site = reading_y(site, y_reader);
  const auto sums_of = [&](const Block& block, const Address& address) {
    return Tensor{&site.builder, address, sums}.placed_at(block.of_w(conv_).origin);
  };
  const auto adder = [&]() -> Adder {
    const auto x_stager = staging.x ? std::make_optional<Stager>(site, staging.along, *staging.x) : std::nullopt;
    const auto y_stager = staging.y ? std::make_optional<Stager>(y_site, staging.along, *staging.y) : std::nullopt;
    return [&, x_stager, y_stager](const Visit& visit) {
      const Tensor x = x_stager ? x_stager->stage(visit.pixels.with(dim::channel, visit.block.of_x(conv_))) : site.x;
      const Tensor y = y_stager ? y_stager->stage(visit.pixels.with(dim::channel, visit.block.of_y(conv_))) : site.y;
      sweep({visit, x, y, sums_of(visit.block, visit.sums), x_stager});
    };
  };
  const auto finisher = [&](const Block& block, const Address& address) {
    finish(block.of_w(conv_), sums_of(block, address));
  };
  // The last element may be a whole vector.
  write(site, name, sums.span() + ir::max_lanes, adder, [&] { return finisher; });
}

std::pair<Index, Index> outputs_inside(Builder& builder, const Axis& axis, const Span& outputs, const Index& tap) {
  if (!axis.is_padded()) return {outputs.begin, outputs.begin + outputs.size};
  const Index ahead = Index(axis.stride - 1) - axis.position(0, tap);
  const Index begin = builder.max(outputs.begin, builder.divide(ahead, axis.stride));
  return {begin, builder.min(outputs.begin + outputs.size, builder.divide(ahead + axis.input, axis.stride))};
}

}  // namespace cj::conv::gradient
