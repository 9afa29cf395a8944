// Local response normalisation across channels.
#include <fmt/format.h>

#include "compiler/ir/math.h"
#include "templates/elementwise/companion.h"

namespace cj::companions {
namespace {

constexpr std::array<std::string_view, 4> keys{"size", "alpha", "beta", "k"};

/// Sums over a window of channels. Its terms are staged between zeros, so that no load needs a guard.
class ChannelWindow {
 public:
  ChannelWindow(const Region& region, int64_t before, int64_t after, const Sweep::Term& term)
      : before_(before), size_(before + 1 + after) {
    const Box& box = region.box;
    const int64_t channels = box.extents[dim::channel];
    terms_ = region.buffer("terms", box.with(dim::channel, {-before, channels + before + after}));
    for (const Span& edge : {Span{-before, before}, Span{channels, after}}) {
      region.each(box.with(dim::channel, edge),
                  [&](Type type, const Lanes& lanes) { terms_.store(terms_.builder->constant(type, 0), lanes); });
    }
    region.each(box, [&](Type type, const Lanes& lanes) { terms_.store(term(type, lanes), lanes); });
  }

  Value sum(Type type, const Lanes& lanes) const {
    Builder& builder = *terms_.builder;
    const auto term = [&](const Index& tap) {
      return terms_.load(type, {moved(lanes.first, dim::channel, tap - before_), lanes.along, lanes.count});
    };
    const Value total = term(0);
    repeat(builder, size_ - 1, size_ <= 9, [&](const Index& tap) { builder.assign(total, total + term(tap + 1)); });
    return total;
  }

 private:
  int64_t before_, size_;
  Tensor terms_;
};

struct Lrn {
  int64_t size;
  double alpha, beta, k;

  void operator()(const Sweep& sweep, const Operands& operands) const {
    const std::optional<Tensor> gradient = operands.find("dy");
    Tensor x = operands["x"], dy = gradient.value_or(x), result = operands[gradient ? "dx" : "y"];
    join_rows({&x, &dy, &result});
    const int64_t others = x.layout.extents[dim::channel] - 1;
    const int64_t before = std::min((size - 1) / 2, others), after = std::min(size / 2, others);
    const double weight = alpha / static_cast<double>(size);

    sweep.regions("lrn", result.layout, dim::channel, [&](const Region& region) {
      const ChannelWindow squares(region, before, after, [&](Type type, const Lanes& lanes) {
        const Value value = x.load(type, lanes);
        return value * value;
      });
      const auto base = [&](Type type, const Lanes& lanes) { return squares.sum(type, lanes) * weight + k; };
      const auto scaled = [&](const Tensor& tensor, Value by, const Lanes& lanes) {
        const Value value = tensor.load(by.type, lanes);
        return beta == 0 ? value : value / ir::power(by, beta);
      };
      if (!gradient) {
        return region.each(region.box, [&](Type type, const Lanes& lanes) {
          result.update(scaled(x, base(type, lanes), lanes), lanes, operands.accumulate);
        });
      }
      // Each x also reaches the outputs whose windows hold it, and those lie in its mirrored window.
      const Tensor direct = region.buffer("direct", region.box);
      const ChannelWindow indirect(region, after, before, [&](Type type, const Lanes& lanes) {
        const Value by = base(type, lanes), own = scaled(dy, by, lanes);
        direct.store(own, lanes);
        return own * x.load(type, lanes) / by;
      });
      region.each(region.box, [&](Type type, const Lanes& lanes) {
        const Value sum = indirect.sum(type, lanes), product = sum * x.load(type, lanes);
        result.update(multiply_add(product, -2 * weight * beta, direct.load(type, lanes)), lanes, operands.accumulate);
      });
    });
  }
};

}  // namespace

std::unique_ptr<const Problem> lrn(Words words) {
  Signature signature(words, keys, passes);
  const int64_t size = signature.fields.require("size").integer(1);
  const Parameter alpha(signature, "alpha", 1e-4), beta(signature, "beta", 0.75), k(signature, "k", 1);
  const bool is_forward = signature.pass == 0;
  if (!is_forward) signature.add_tensor("dy", Role::input, signature.input);
  signature.add_tensor("x", Role::input, signature.input);
  signature.add_tensor(is_forward ? "y" : "dx", Role::output, signature.input);
  const auto terms = static_cast<double>(std::min(size, signature.input[dim::channel]));
  return std::make_unique<Companion>(signature, "lrn",
                                     fmt::format(" size={}{}{}{}", size, alpha.spelling, beta.spelling, k.spelling),
                                     (is_forward ? 1 : 2) * (terms + 4), Lrn{size, alpha.value, beta.value, k.value});
}

}  // namespace cj::companions
