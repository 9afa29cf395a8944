// y, or w, as a matrix product.
#include <fmt/format.h>

#include "templates/blocks/contraction.h"
#include "templates/conv/gpu/matrices.h"
#include "templates/conv/gpu/staging.h"
#include "templates/gpu/packing.h"

namespace cj::conv {
namespace {

using gpu::Factor;
using gpu::Gemm;

bool admits_matrix_units(const Convolution& conv) {
  return conv.stored_bytes() < 4 ||
         (conv.stored == ir::Scalar::f32 && conv.math == Math::tf32 && conv.is_accurate_in_tf32());
}

class Implicit {
 public:
  static constexpr std::array knobs{Knob{"matrix", 0, 2},
                                    Knob{"rows", 32, 256},
                                    Knob{"columns", 32, 256},
                                    Knob{"depth", 8, 128},
                                    Knob{"warp_rows", 16, 64},
                                    Knob{"warp_columns", 32, 256},
                                    Knob{"parts"},
                                    Knob{"ahead", 0, ir::longest_ring - 2},
                                    Knob{"packed", 0, 1},
                                    Knob{"staged", 0, 1}};
  struct Choice {
    Gemm::Choice tiles;
    int64_t packed;  // the filter is first copied into the order in which tiles read it
    int64_t staged;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const bool uses_matrix_units = admits_matrix_units(conv) && target.gpu.has_matrix_units;
    std::vector<Choice> choices;
    for (const int64_t staged : {0, 1}) {
      if (staged && (!uses_matrix_units || !may_want_staging(conv) || objection_to_staging(conv))) break;
      const Implicit any(conv, target, {{.matrix = uses_matrix_units ? 1 : 0, .depth = 8}, 0, staged});
      for (const Gemm::Choice& tiles :
           Gemm::propose(any.product(any.matrices(nullptr), {conv.stored}), target.gpu, admits_matrix_units(conv))) {
        for (int64_t packed = conv.is_filter_constant; packed <= (conv.result == Result::y); ++packed)
          choices.push_back({tiles, packed, staged});
      }
    }
    return choices;
  }

  Implicit(const Convolution& conv, const Target& target, const Choice& choice)
      : given_(conv),
        conv_(choice.staged && !objection_to_staging(conv) ? on_staged_inputs(conv) : conv),
        gpu_(target.gpu),
        choice_(choice) {}

  const char* objection() const {
    if (const char* reason = Gemm::objection(choice_.tiles, conv_.stored, gpu_)) return reason;
    if (choice_.tiles.matrix && !admits_matrix_units(conv_))
      return conv_.math == Math::tf32 ? "TF32 would not be accurate enough" : "in f32 the matrix units need math=tf32";
    if (choice_.packed ? conv_.result == Result::w : conv_.is_filter_constant)
      return "a constant filter is packed, and a gradient is not";
    if (choice_.staged && objection_to_staging(given_)) return objection_to_staging(given_);
    if (!choice_.packed && conv_.is_integer()) return "this filter has to be packed";
    if (conv_.zero != 0 && std::ranges::any_of(conv_.window, &Axis::is_padded))
      return "padding that is not 0 has to be staged";
    const gpu::Product shapes = planned_product();
    const Gemm gemm(shapes, gpu_, choice_.tiles);
    if (gemm.terms() > longest_sum() || !conv_.is_accurate(gemm.terms())) return "a sum is too long to be accurate";
    return gemm.objection();
  }

  void count(const Tally& tally) const {
    if (choice_.staged) count_staging(tally, given_);
    Gemm(planned_product(), gpu_, choice_.tiles).count(tally);
    if (choice_.packed && !conv_.is_filter_constant)
      gpu::count_copy(tally.times(conv_.zero == 0 ? 1 : 2), volume(conv_.w.extents), conv_.stored_bytes(), 32);
  }

  void build(const Context& given) const {
    const Context context = choice_.staged ? stage_inputs(given, conv_) : given;
    const Matrices all = matrices(&context);
    Factor filters = all.filters();
    if (choice_.packed) {
      const std::string arrangement =
          fmt::format("gemm {} {} {} in {}", choice_.tiles.matrix, choice_.tiles.depth, chunk(), conv_.channels());
      filters = gpu::pack(context.builder, context.filter_phase(), filters, conv_.groups, choice_.tiles,
                          [&](int64_t elements) { return given.filter_memory(elements, arrangement, filters.scalar); });
    }
    const Tensor offsets = conv_.zero == 0 ? Tensor{} : zero_point_offsets(given, filters);
    gpu::Product whole = product(all, filters);
    whole.is_only_stored &= given.builder.scalar_of(given.result.tensor.base) == conv_.stored;
    whole.finish = [&, is_deep = result(all).is_deep](Value sum, const Index& group, const Index& row,
                                                      const Index& column) {
      const Index &first = is_deep ? row : column, &second = is_deep ? column : row;
      const bool is_filter = conv_.result == Result::w;
      const Lanes lanes{is_filter ? all.in_w(group, first, second) : all.in_y(group, first, second),
                        is_deep     ? dim::channel
                        : is_filter ? dim::batch
                                    : dim::width,
                        sum.type.lanes};
      context.builder.guard(is_filter ? all.is_in_w(lanes.first) : std::vector<ir::Condition>(), [&] {
        context.result.finish(conv_.zero == 0 ? sum : sum + offsets.load(sum.type, lanes), lanes);
      });
    };
    Gemm(whole, gpu_, choice_.tiles).build(context.builder);
  }

 private:
  /// What cancels the input's zero point in each filter's sums, indexed as y is.
  Tensor zero_point_offsets(const Context& context, const Factor& filters) const {
    Builder& builder = context.builder;
    const int64_t count = conv_.groups * conv_.filters();
    const Address offsets = context.filter_memory(count, fmt::format("offsets for {}", conv_.zero), conv_.scalar);
    gpu::for_each_item(
        builder, "sum_filters", context.filter_phase(), count, {warp_threads, true},
        [&](const Index& item, const gpu::Team& team) {
          const auto [group, filter] = gpu::divided(builder, item, conv_.filters());
          const Value sum = builder.constant({conv_.scalar, 1}, 0);
          builder.loop(filters.depth / warp_threads, [&](const Index& round) {
            builder.assign(
                sum,
                sum + builder.load(sum.type, filters.find(group, filter, round * warp_threads + team.member).address));
          });
          team.add_up({sum});
          team.lead([&] { builder.store(sum * real(-conv_.zero), offsets + item); });
        });
    return {&builder, offsets, {conv_.y.extents, {0, 1}}};
  }

  /// The filter's gradient has no bound on each single result. TF32 has the bound of the half types.
  int64_t longest_sum() const {
    if (conv_.is_integer()) return most_roundings(conv_.scalar);
    const bool is_matrix = choice_.tiles.matrix != 0;
    const int64_t flat =
        conv_.result == Result::w ? INT64_MAX : most_roundings(is_matrix ? ir::Scalar::f16 : conv_.stored);
    return is_matrix ? std::min(flat, conv_.most_terms_in_matrix_units()) : flat;
  }

  bool is_bulk() const { return choice_.tiles.matrix == Gemm::of_warpgroups; }
  // Steps that follow each other read the same channels at another tap, which the cache still holds.
  int64_t chunk() const {
    const int64_t channels = conv_.channels();
    if (conv_.taps() == 1) return channels;
    if (is_bulk() || (conv_.result != Result::w && channels % choice_.tiles.depth == 0)) return choice_.tiles.depth;
    return conv_.x.step(dim::channel) == 1 ? channels : 1;
  }
  Matrices matrices(const Context* context) const { return {conv_, chunk(), given_.channels(), is_bulk(), context}; }
  Factor result(const Matrices& all) const { return conv_.result == Result::w ? all.filters() : all.outputs(); }

  gpu::Product planned_product() const {
    const Matrices all = matrices(nullptr);
    return product(all, choice_.packed ? gpu::packed_shape(all.filters(), choice_.tiles) : all.filters());
  }
  /// Its columns are neighbours in the result's memory.
  gpu::Product product(const Matrices& all, const Factor& filters) const {
    const Factor written = result(all);
    gpu::Product product{conv_.groups, all.patches(), filters, written.rows, written.depth, written.run, conv_.bytes()};
    if (conv_.result == Result::w) {
      product.b = product.a.transposed();
      product.a = all.outputs().transposed();
    }
    product.spread = written.spread;
    product.is_only_stored = conv_.epilogue.steps.empty();
    product.longest_sum =
        longest_sum() - ceil_divide(longest_sum(), 16);  // with room for whole steps, and for adding the parts
    if (!written.is_deep) {
      std::swap(product.a, product.b);
      std::swap(product.rows, product.columns);
    }
    return product;
  }

  const Convolution& given_;
  Convolution conv_;  // on the staged input, if there is one
  const Gpu& gpu_;
  Choice choice_;
};

}  // namespace

constinit const Variant threaded::gemm = Variant::of<Implicit>("gemm");

}  // namespace cj::conv
