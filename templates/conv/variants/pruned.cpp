// For a filter that was expanded from sparse rows. Each filter becomes a list of its entries and of where they read,
// and each entry multiplies a tile of pixels.
#include <fmt/format.h>

#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/blocks/csr.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

class Pruned {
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
      : conv_(conv),
        target_(target),
        type_(vector_for(target, conv.scalar, conv.y.extents[dim::width])),
        pixels_{1, choice.rows, choice.vectors * type_.lanes},
        outputs_(box_extents(conv, std::min(conv.filters(), filters_in_flush), pixels_)),
        inputs_(inputs_of(outputs_)),
        grid_(box_grid(conv, target, 1, conv.filters(), pixels_, Outer::pixels)) {}

  Estimate estimate() const {
    const int64_t sums = inputs_[dim::height] * inputs_[dim::width] / type_.lanes;
    if (sums + 2 > target_.vector_registers) return decline("the tile does not fit the registers");
    if (!conv_.is_accurate(conv_.channels() * conv_.taps())) return decline("a sum is too long to be accurate");
    if (const char* objection = Stager::objection(conv_, box_extents(conv_, conv_.channels(), pixels_)))
      return decline(objection);

    constexpr double list_cycles = 20, listing_cycles = 5;  // to leave a filter's loop, and to look at a weight
    const double filters = real(conv_.filters()), weights = volume(conv_.w.extents);
    const double entries = conv_.filter_density * weights / real(conv_.groups), staged = Stager::bytes(conv_, inputs_);
    const double loads = real(sums) * (conv_.window[dim::width].kernel > 1 ? 1.6 : 1);  // some cross a line
    const double entry = overlapped(step_cycles(real(sums), loads + 2),
                                    fetch_cycles(target_, real(sums * type_.lanes) * conv_.element_bytes(), staged));
    const double flush = Output::cycles(conv_, target_, type_, dim::width, outputs_) +
                         write_box_cycles(conv_, target_, outputs_, conv_.bytes());
    const double box = entries * entry + filters * (list_cycles + flush / real(outputs_[dim::channel])) +
                       Stager::cycles(conv_, target_, dim::width, inputs_) +
                       fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(inputs_), conv_.bytes());
    return {real(ceil_divide(grid_.boxes(), grid_.tasks())) * box +
            (conv_.is_filter_constant ? 0 : listing_cycles * weights)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Lists lists = list_entries(site);
    builder.stage("pruned", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::width, outputs_);
      const Stager stager(site, dim::width, inputs_);
      for_each_box(builder, grid_, Outer::pixels, task, [&](const Span& group, const Box& box) {
        Box read = box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()});
        read.extents = inputs_of(box.extents);
        Point corner = read.origin;
        for (const int d : {dim::depth, dim::height}) corner[d] = conv_.window[d].position(corner[d], 0);
        Tensor x = stager.stage(read);
        x.base = x.at(corner);
        tiles(builder, {group.begin * conv_.filters(), conv_.filters()}, filters_in_flush, [&](const Span& filters) {
          const Box written = box.with(dim::channel, filters);
          tiles(builder, filters, 1,
                [&](const Span& filter) { output.put(written, add_list(lists, x, box.with(dim::channel, filter))); });
          output.flush(written);
        });
      });
    });
  }

 private:
  static constexpr int64_t filters_in_flush = 32;

  struct Lists {
    Address starts, places, weights;
  };

  Extents inputs_of(Extents outputs) const {
    outputs[dim::channel] = conv_.channels();
    outputs[dim::width] = round_up(outputs[dim::width], type_.lanes);
    return outputs;
  }
  ir::Range entry_numbers() const { return {0, conv_.w.extents[dim::batch] * conv_.channels() * conv_.taps()}; }

  Lists list_entries(const Site& site) const {
    Builder& builder = site.builder;
    const int64_t filters = conv_.w.extents[dim::batch], room = entry_numbers().max + 1;
    const std::string arrangement = fmt::format("lists for {}{}", fmt::join(inputs_, "x"),
                                                spell_window(conv_.window, rank - first_axis, WindowUse::convolution));
    const Lists lists{site.filter_memory(filters + 1, arrangement, ir::Scalar::i64),
                      site.filter_memory(room, arrangement, ir::Scalar::u32), site.filter_memory(room, arrangement)};
    builder.stage("list", site.filter_phase(), 1, [&](const Index&) {
      const Value count = builder.constant({ir::Scalar::f64, 1}, 0);
      builder.store(count, lists.starts);
      builder.loop(filters, [&](const Index& filter) {
        const Tensor w = site.filters_of(builder.divide(filter, conv_.filters()));
        // An absent weight is written too, and then overwritten, so that nothing branches.
        const auto append = [&](const Box& one) {
          const Point& weight = one.origin;
          builder.store(count, lists.starts + filter + 1);
          const Index entry = builder.fetch_trusted(lists.starts + filter + 1, entry_numbers());
          Point stored = moved(weight, dim::batch, filter);
          for (int d = first_axis; d < rank; ++d) stored[d] = conv_.tap(d, weight[d]);
          const Value value = builder.load(count.type, w.at(stored));
          builder.store(value, lists.weights + entry);
          builder.store(builder.number({ir::Scalar::u32, 1}, Stager::offset_of(builder, conv_, inputs_, weight)),
                        lists.places + entry);
          builder.assign(count, count + presence(value));
        };
        for_each_part(
            conv_.w, Box(conv_.w.extents).with(dim::batch, {}),
            [&](int, const Span& whole, const SpanBody& proceed) { tiles(builder, whole, 1, proceed); }, append);
        builder.store(count, lists.starts + filter + 1);
      });
    });
    return lists;
  }

  /// `x` starts where the tile's first window does.
  std::vector<Sum> add_list(const Lists& lists, const Tensor& x, const Box& tile) const {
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
    const Address bounds = lists.starts + tile.origin[dim::channel];
    const Index begin = builder.fetch_trusted(bounds, entry_numbers()),
                end = builder.fetch_trusted(bounds + 1, entry_numbers());
    const auto add_entry = [&](const Index& entry) {
      const Index place = builder.fetch_trusted(lists.places + entry, {0, x.layout.span()});
      const Value weight = builder.broadcast(type_, lists.weights + entry);
      for (size_t i = 0; i < sums.size(); ++i)
        builder.accumulate(sums[i].value, weight, builder.load(type_, sources[i] + place));
    };
    const int64_t most = most_terms_in_part(conv_.scalar);
    const bool may_be_long = conv_.channels() * conv_.taps() > most;
    builder.loop(begin, may_be_long ? builder.min(end, begin + most) : end, add_entry);
    if (!may_be_long) return sums;
    std::vector<Value> values(sums.size());
    std::ranges::transform(sums, values.begin(), &Sum::value);
    builder.loop(1, builder.divide(end - begin + (most - 1), most), [&](const Index& part) {
      const Index first = begin + part * most;
      add_as_one_part(values, [&] { builder.loop(first, builder.min(end, first + most), add_entry); });
    });
    return sums;
  }

  const Convolution& conv_;
  const Target& target_;
  Type type_;
  Pixels pixels_;
  Extents outputs_, inputs_;
  Grid grid_;
};

}  // namespace

constinit const Variant pruned = Variant::of<Pruned>("pruned");

}  // namespace cj::conv
