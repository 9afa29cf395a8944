// For a filter that was expanded from sparse rows. Each filter becomes a list of its entries and of where they read,
// and each entry multiplies a tile of pixels.
#include <fmt/ranges.h>

#include "templates/blocks/contraction.h"
#include "templates/blocks/csr.h"
#include "templates/conv/leaf.h"

namespace cj::conv {
namespace {

class Pruned final : public Leaf {
 public:
  static constexpr std::array knobs{Knob{"rows", 1, 32}, Knob{"vectors", 1, 32}};
  struct Choice {
    int64_t rows, vectors;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const Extents& y = conv.y.extents;
    const int64_t all_vectors = ceil_divide(y[dim::width], vector_for(target, conv.scalar, y[dim::width]).lanes);
    std::vector<Choice> choices;
    for (const int64_t sums : {4, 6, 8, 12, 16}) {
      const int64_t vectors = balanced_size(all_vectors, sums);
      choices.push_back({balanced_size(y[dim::height], sums / vectors), vectors});
    }
    return choices;
  }

  Pruned(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("pruned", conv, target), type_(vector_for(target, conv.scalar, conv.y.extents[dim::width])) {
    const Pixels pixels{1, choice.rows, choice.vectors * type_.lanes};
    grid_ = block_grid(conv, target, 1, conv.filters(), pixels, Outer::pixels);
    source_ = {conv.x, conv.window, type_, dim::width, box_extents(conv, conv.channels(), pixels), true};
    sink_ = sink_for(type_, dim::width, box_extents(conv, std::min(conv.filters(), filters_in_flush), pixels));
  }

  const char* objection() const {
    if (tile_sums() + 2 > target_.vector_registers) return "the tile does not fit the registers";
    return conv_.is_accurate(conv_.channels() * conv_.taps()) ? source_.objection()
                                                              : "a sum is too long to be accurate";
  }

  void count(const Tally& tally) const {
    const double filters = real(conv_.filters()), weights = volume(conv_.w.extents), sums = real(tile_sums());
    if (!conv_.is_filter_constant) tally.step("pack").add(Price::listed_weight, weights);
    const Tally block = tally.times(real(ceil_divide(grid_.boxes(), grid_.tasks())));
    const Tally staging = block.step("source"), tiles = block.step("tiles");
    source_.count_staging(staging);
    source_.count_reading(staging, conv_.bytes());
    const Tally entry = tiles.times(conv_.filter_density * weights / real(conv_.groups));
    entry.products(sums, 2 + sums * (conv_.window[dim::width].kernel > 1 ? 1 + tally[Price::pruned_split_load] : 1));
    entry.meanwhile().fetch(sums * type_.lanes * conv_.element_bytes(), source_.bytes());
    const Tally filter = block.step("sink").times(filters),
                flush = filter.times(1 / real(sink_.largest_box[dim::channel]));
    filter.add(Price::pruned_list);
    count_finishing(flush);
    count_writing(flush, sink_.largest_box);
  }

  Packed pack(const Context& context) const override {
    Builder& builder = context.builder;
    const int64_t filters = conv_.w.extents[dim::batch], room = entry_numbers().max + 1;
    const std::string arrangement = fmt::format("lists for {}{}", fmt::join(source_.reach(), "x"),
                                                spell_window(conv_.window, rank - first_axis, WindowUse::convolution));
    Packed lists{context.filter_memory(filters + 1, arrangement, ir::Scalar::i64),
                 context.filter_memory(room, arrangement, ir::Scalar::u32), context.filter_memory(room, arrangement)};
    builder.stage("list", context.filter_phase(), 1, [&](const Index&) {
      const Value count = builder.constant({ir::Scalar::f64, 1}, 0);
      builder.store(count, lists[starts]);
      builder.loop(filters, [&](const Index& filter) {
        const Tensor w = context.filters_of(builder.divide(filter, conv_.filters()));
        // An absent weight is written too, and then overwritten, so that nothing branches.
        const auto append = [&](const Point& weight) {
          builder.store(count, lists[starts] + filter + 1);
          const Index entry = builder.fetch_trusted(lists[starts] + filter + 1, entry_numbers());
          Point stored = moved(weight, dim::batch, filter);
          for (int d = first_axis; d < rank; ++d) stored[d] = conv_.tap(d, weight[d]);
          const Value value = builder.load(count.type, w.at(stored));
          builder.store(value, lists[values] + entry);
          builder.store(builder.number({ir::Scalar::u32, 1}, offset_of(builder, weight)), lists[places] + entry);
          builder.assign(count, count + presence(value));
        };
        for_each_point(builder, conv_.w, Box(conv_.w.extents).with(dim::batch, {}), append);
        builder.store(count, lists[starts] + filter + 1);
      });
    });
    return lists;
  }

  Compute open(const Task& task) const override {
    return [=, this](const Span& group, const Box& box) {
      Builder& builder = task.context.builder;
      const Box read = box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()});
      Point corner = read.origin;
      for (const int d : {dim::depth, dim::height}) corner[d] = conv_.window[d].position(corner[d], 0);
      Tensor x = task.read(read);
      x.base = x.at(corner);
      tiles(builder, {group.begin * conv_.filters(), conv_.filters()}, filters_in_flush, [&](const Span& filters) {
        const Box written = box.with(dim::channel, filters);
        tiles(builder, filters, 1, [&](const Span& filter) {
          task.sink.put(written, add_list(task.packed, x, box.with(dim::channel, filter)), 0);
        });
        task.sink.flush(written);
      });
    };
  }

 private:
  static constexpr int64_t filters_in_flush = 32;
  enum List { starts, places, values };  // in what is packed

  int64_t tile_sums() const {
    return sink_.largest_box[dim::height] * ceil_divide(sink_.largest_box[dim::width], type_.lanes);
  }
  /// From the start of a window in the staged copy, to the input for a weight.
  Index offset_of(Builder& builder, Point weight) const {
    for (const int d : {dim::depth, dim::height}) weight[d] = weight[d] * conv_.window[d].dilation;
    weight[dim::width] = source_.column(builder, 0, weight[dim::width]);
    return Tensor{&builder, {}, source_.copy_layout()}.at(weight).offset;
  }
  ir::Range entry_numbers() const { return {0, conv_.w.extents[dim::batch] * conv_.channels() * conv_.taps()}; }

  /// `x` starts where the tile's first window does.
  std::vector<Sum> add_list(const Packed& lists, const Tensor& x, const Box& tile) const {
    Builder& builder = *x.builder;
    std::vector<Sum> sums;
    std::vector<Address> sources;
    for (int64_t row = 0; row < tile.extents[dim::height]; ++row) {
      for (int64_t column = 0; column < tile.extents[dim::width]; column += type_.lanes) {
        const int64_t count = std::min<int64_t>(type_.lanes, tile.extents[dim::width] - column);
        sums.push_back({builder.constant(type_, 0),
                        {moved(moved(tile.origin, dim::height, row), dim::width, column), dim::width, count}});
        sources.push_back(x.at({0, 0, 0, row * conv_.window[dim::height].stride, column}));
      }
    }
    const Address bounds = lists[starts] + tile.origin[dim::channel];
    const Index begin = builder.fetch_trusted(bounds, entry_numbers()),
                end = builder.fetch_trusted(bounds + 1, entry_numbers());
    const auto add_entry = [&](const Index& entry) {
      const Index place = builder.fetch_trusted(lists[places] + entry, {0, x.layout.span()});
      const Value weight = builder.broadcast(type_, lists[values] + entry);
      for (size_t i = 0; i < sums.size(); ++i)
        builder.accumulate(sums[i].value, weight, builder.load(type_, sources[i] + place));
    };
    const int64_t most = most_terms_in_part(conv_.scalar);
    const bool may_be_long = conv_.channels() * conv_.taps() > most;
    builder.loop(begin, may_be_long ? builder.min(end, begin + most) : end, add_entry);
    if (!may_be_long) return sums;
    std::vector<Value> all(sums.size());
    std::ranges::transform(sums, all.begin(), &Sum::value);
    builder.loop(1, builder.divide(end - begin + (most - 1), most), [&](const Index& part) {
      const Index first = begin + part * most;
      add_as_one_part(all, [&] { builder.loop(first, builder.min(end, first + most), add_entry); });
    });
    return sums;
  }

  Type type_;
};

}  // namespace

constinit const Variant pruned = Variant::of<Pruned>("pruned");

}  // namespace cj::conv
