// Random zeros. A draw is a hash of the seed and of the element's number in the mask, so it needs no state.
#include <utility>

#include "templates/elementwise/companion.h"

namespace cj::companions {
namespace {

constexpr std::array<std::string_view, 2> keys{"mask", "rescale"};
constexpr int draw_bits = 24;  // which an f32 holds exactly
constexpr double last_factor = 0xC2B2AE35;

Value to_u32(Value a) { return a.builder->compute(ir::Op::to_u32, a); }

/// The two rounds of MurmurHash3's finaliser, on numbers to which the first key has been added. The high bits are the
/// best. Several take each step together, since one alone would wait for every product.
std::vector<Value> hash(std::vector<Value> keyed, Value second_key, Value factor) {
  for (Value& bits : keyed) bits = bits ^ (bits >> 16);
  for (Value& bits : keyed) bits = bits * 0x85EBCA6B;
  for (Value& bits : keyed) bits = bits ^ second_key;
  for (Value& bits : keyed) bits = bits ^ (bits >> 13);
  for (Value& bits : keyed) bits = bits * factor;
  return keyed;
}

/// Lane i holds i * step.
Value ramp(Builder& builder, Type type, int64_t step) {
  const Value zero = builder.constant(type, 0);
  Value sum = zero;
  for (int bit = 1; bit < type.lanes; bit *= 2) {
    std::vector<int> picks(type.lanes);
    for (int i = 0; i < type.lanes; ++i) picks[i] = (i & bit) != 0 ? type.lanes + i : i;
    sum = sum + builder.shuffle(zero, builder.number(type, step * bit), std::move(picks));
  }
  return sum;
}

/// A draw is the high bits of a signed word. This is the least word whose draw is not below `keep`.
Value threshold(Value keep) {
  Builder& builder = *keep.builder;
  const Value exact =
      at_most(builder.compute(ir::Op::max, keep * (1 << draw_bits), like(keep, 0)), (1 << draw_bits) - 1);
  const Value nearest = builder.compute(ir::Op::round, exact);
  return to_u32(select_less(nearest, exact, nearest + 1, nearest)) * (1 << (32 - draw_bits)) + 0x1p31;
}

/// What all draws for vectors of one type have in common.
class Mask {
 public:
  Mask(const Operands& operands, bool rescales, Type type, int64_t step) : rescales_(rescales), step_(step) {
    Builder& builder = operands.builder;
    const Type words{ir::Scalar::u32, type.lanes};
    first_key_ = builder.broadcast(words, operands["seed"].base);
    second_key_ = builder.broadcast(words, operands["seed"].base + 1);
    // A Feistel network, so that seeds which differ in one bit give unrelated keys.
    for (int round = 1; round <= 4; ++round) {
      const Value constant = builder.number(words, int64_t{0x9E3779B9} * round);
      const Value mixed = hash({second_key_ + constant}, constant, like(constant, last_factor)).front();
      first_key_ = std::exchange(second_key_, first_key_ ^ (mixed ^ (mixed >> 16)));
    }
    first_key_ = first_key_ + ramp(builder, words, step);
    const Value keep = builder.broadcast(type, operands["keep"].base);
    threshold_ = threshold(keep);
    // No word exceeds all others, so keeping everything takes hashes of 0.
    factor_ = to_u32(select_less(keep, like(keep, 1), like(keep, 1), like(keep, 0))) * last_factor;
    if (rescales) scale_ = like(keep, 1) / keep;
  }

  /// For a run of vectors, whose first lane has this number in the mask.
  std::vector<Value> draw(const Index& number, int64_t vectors) const {
    Builder& builder = *first_key_.builder;
    std::vector<Value> draws{builder.number(first_key_.type, number) + first_key_};
    for (int64_t i = 1; i < vectors && step_ != 0; ++i)
      draws.push_back(draws[0] + static_cast<double>(i * first_key_.type.lanes * step_));
    draws = hash(draws, second_key_, factor_);
    draws.resize(vectors, draws[0]);
    return draws;
  }

  Value apply(Value value, Value draw) const {
    const Value kept = rescales_ ? value * scale_ : value;
    return value.builder->compute(ir::Op::select_words, draw, threshold_, kept, like(value, 0));
  }

 private:
  bool rescales_;
  int64_t step_;  // in the mask, from lane to lane
  Value first_key_, second_key_, factor_, threshold_, scale_;
};

void write(const Extents& extents, bool rescales, const Sweep& sweep, const Operands& operands) {
  const bool is_forward = operands.find("x").has_value();
  Tensor source = operands[is_forward ? "x" : "dy"], result = operands[is_forward ? "y" : "dx"];
  Tensor numbers = broadcast_to({&sweep.builder, {}, dense_layout(extents, channels_first)}, source.layout.extents);
  join_rows({&source, &result, &numbers});
  sweep.regions("dropout", result.layout, {}, [&](const Region& region) {
    std::optional<Mask> mask;
    const auto prologue = [&](Type type, int along) {
      mask.emplace(operands, rescales, type, numbers.layout.step(along));
    };
    region.each_run(region.box, prologue, [&](Type type, const std::vector<Lanes>& run) {
      const std::vector<Value> draws = mask->draw(numbers.at(run.front().first).offset, std::ssize(run));
      for (size_t i = 0; i < run.size(); ++i)
        result.update(mask->apply(source.load(type, run[i]), draws[i]), run[i], operands.accumulate);
    });
  });
}

}  // namespace

std::unique_ptr<const Problem> dropout(Words words) {
  Signature signature(words, keys, passes);
  const bool is_forward = signature.pass == 0;
  signature.add_tensor(is_forward ? "x" : "dy", Role::input, signature.input);
  signature.add_number("seed", Role::input, ir::Scalar::u64);
  signature.add_number("keep", Role::input, ir::Scalar::f32, Content::probability);
  signature.add_tensor(is_forward ? "y" : "dx", Role::output, signature.input);

  const Broadcast mask(signature, "mask", signature.input);
  if (dense_layout(mask.extents, channels_first).span() > int64_t{1} << 32)
    fail(Fault::unsupported, "the mask has more than 2^32 elements; split the tensor, with a seed for each part");
  const bool rescales = !signature.fields.find("rescale") || signature.fields.flag("rescale");
  return std::make_unique<Companion>(signature, "dropout", mask.spelling + (rescales ? "" : " rescale=0"), 2,
                                     std::bind_front(write, mask.extents, rescales));
}

}  // namespace cj::companions
