// y, or w, as a matrix product.
#include <fmt/format.h>

#include "templates/blocks/contraction.h"
#include "templates/conv/gpu/matrices.h"
#include "templates/gpu/cost.h"
#include "templates/gpu/gemm.h"

namespace cj::conv {
namespace {

using gpu::Factor;
using gpu::Gemm;

bool admits_matrix_units(const Convolution& conv) {
  return ir::is_half(conv.stored) ||
         (conv.stored == ir::Scalar::f32 && conv.math == Math::tf32 && conv.is_accurate_in_tf32());
}

class Implicit {
 public:
  static constexpr std::array knobs{Knob{"matrix", 0, 1}, Knob{"rows", 32, 256},     Knob{"columns", 32, 256},
                                    Knob{"depth", 8, 64}, Knob{"warp_rows", 32, 64}, Knob{"warp_columns", 32, 64},
                                    Knob{"parts"},        Knob{"packed", 0, 1}};
  struct Choice {
    Gemm::Choice tiles;
    int64_t packed;  // the filter is first copied into the order in which tiles read it
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const bool uses_matrix_units = admits_matrix_units(conv) && target.gpu.has_matrix_units;
    const Implicit any(conv, target, {{.matrix = uses_matrix_units ? 1 : 0, .depth = 8}});
    std::vector<Choice> choices;
    for (const Gemm::Choice& tiles :
         Gemm::propose(any.product(any.matrices(nullptr), {}), target.gpu, admits_matrix_units(conv)))
      choices.insert(choices.end(), {{tiles, 0}, {tiles, 1}});
    return choices;
  }

  Implicit(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv), gpu_(target.gpu), choice_(choice) {}

  const char* objection() const {
    if (const char* reason = Gemm::objection(choice_.tiles, conv_.stored, gpu_)) return reason;
    if (choice_.tiles.matrix && !admits_matrix_units(conv_))
      return conv_.math == Math::tf32 ? "TF32 would not be accurate enough" : "in f32 the matrix units need math=tf32";
    if (choice_.packed ? conv_.result == Result::w : conv_.is_filter_constant)
      return "a constant filter is packed, and a gradient is not";
    const gpu::Product shapes = planned_product();
    const Gemm gemm(shapes, gpu_, choice_.tiles);
    if (gemm.terms() > longest_sum() || !conv_.is_accurate(gemm.terms())) return "a sum is too long to be accurate";
    return gemm.objection();
  }

  void count(const Tally& tally) const {
    tally.add(Price::cycle, Gemm(planned_product(), gpu_, choice_.tiles).cycles());
    if (choice_.packed && !conv_.is_filter_constant)
      tally.add(Price::cycle, gpu::copy_cycles(gpu_, volume(conv_.w.extents), conv_.stored_bytes(), 32));
  }

  void build(const Context& context) const {
    const Matrices all = matrices(&context);
    Factor filters = all.filters();
    if (choice_.packed) {
      filters = gpu::pack(context.builder, context.filter_phase(), filters, conv_.stored, conv_.groups, choice_.tiles,
                          [&](int64_t elements) {
                            return context.filter_memory(elements, fmt::format("gemm {} {} {}", choice_.tiles.matrix,
                                                                               choice_.tiles.depth, chunk()));
                          });
    }
    gpu::Product whole = product(all, filters);
    whole.finish = [&, is_deep = result(all).is_deep](Value sum, const Index& group, const Index& row,
                                                      const Index& column) {
      const Index &first = is_deep ? row : column, &second = is_deep ? column : row;
      const bool is_filter = conv_.result == Result::w;
      context.result.finish(sum, {is_filter ? all.in_w(group, first, second) : all.in_y(group, first, second),
                                  is_deep     ? dim::channel
                                  : is_filter ? dim::batch
                                              : dim::width,
                                  sum.type.lanes});
    };
    Gemm(whole, gpu_, choice_.tiles).build(context.builder);
  }

 private:
  /// The filter's gradient has no bound on each single result. TF32 has the bound of the half types.
  int64_t longest_sum() const {
    const bool is_matrix = choice_.tiles.matrix != 0;
    const int64_t flat =
        conv_.result == Result::w ? INT64_MAX : most_roundings(is_matrix ? ir::Scalar::f16 : conv_.stored);
    return is_matrix ? std::min(flat, conv_.most_terms_in_matrix_units()) : flat;
  }

  // Steps that follow each other read the same channels at another tap, which the cache still holds.
  int64_t chunk() const {
    const int64_t channels = conv_.channels();
    if (conv_.taps() == 1) return channels;
    if (conv_.result != Result::w && channels % choice_.tiles.depth == 0) return choice_.tiles.depth;
    return conv_.x.step(dim::channel) == 1 ? channels : 1;
  }
  Matrices matrices(const Context* context) const { return {conv_, chunk(), context}; }
  Factor result(const Matrices& all) const { return conv_.result == Result::w ? all.filters() : all.outputs(); }

  gpu::Product planned_product() const {
    const Matrices all = matrices(nullptr);
    return product(all, choice_.packed ? gpu::packed_shape(all.filters(), conv_.stored, choice_.tiles) : all.filters());
  }
  /// Its columns are neighbours in the result's memory.
  gpu::Product product(const Matrices& all, const Factor& filters) const {
    const Factor written = result(all);
    gpu::Product product{conv_.stored, conv_.groups,  all.patches(), filters,
                         written.rows, written.depth, written.run,   conv_.bytes()};
    if (conv_.result == Result::w) {
      product.b = product.a.transposed();
      product.a = all.outputs().transposed();
    }
    product.longest_sum =
        longest_sum() - ceil_divide(longest_sum(), 16);  // with room for whole steps, and for adding the parts
    if (!written.is_deep) {
      std::swap(product.a, product.b);
      std::swap(product.rows, product.columns);
    }
    return product;
  }

  const Convolution& conv_;
  const Gpu& gpu_;
  Choice choice_;
};

}  // namespace

constinit const Variant threaded::gemm = Variant::of<Implicit>("gemm");

}  // namespace cj::conv
