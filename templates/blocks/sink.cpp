#include "templates/blocks/sink.h"

#include <algorithm>

namespace cj {
namespace {

void add_earlier(const Tensor& buffer, const std::vector<Sum>& sums, const Index& earlier) {
  Builder& builder = *sums.front().value.builder;
  builder.guard(earlier, {.min = 1}, [&] {
    for (const auto& [value, lanes] : sums)
      builder.assign(value, value + builder.load(value.type, buffer.at(lanes.first)));
  });
}

}  // namespace

void Destination::finish(Value sum, const Lanes& lanes) const {
  const auto load = [&](size_t operand) {
    return Tensor{tensor.builder, operands[operand], epilogue.operands[operand]}.load(sum.type, lanes);
  };
  for (const auto& step : epilogue.steps) {
    if (const auto* add = std::get_if<Epilogue::Add>(&step))
      sum = sum + add->quantization.dequantize(load(add->operand));
    if (const auto* scale = std::get_if<Epilogue::Scale>(&step)) {
      sum = sum.builder->compute(ir::Op::from_u32, sum);
      sum = sum * load(scale->operand);
    }
    if (const auto* last = std::get_if<Epilogue::Quantize>(&step))
      sum = last->result.quantize(sum, last->least, last->most);
    if (const auto* activation = std::get_if<Activation>(&step)) sum = (*activation)(sum);
    if (const auto* old = std::get_if<Epilogue::Accumulate>(&step))
      sum = multiply_add(tensor.load(sum.type, lanes), old->scale, sum);
  }
  tensor.store(sum, lanes);
}

void Destination::finish(const Target& target, ir::Scalar scalar, const Tensor& sums, Box box) const {
  std::vector layouts{&sums.layout, &tensor.layout};
  for (const Layout& operand : epilogue.operands) layouts.push_back(&operand);
  box.extents = joined_rows(box.extents, layouts);
  read_box(target, scalar, sums, box, tensor.layout, [&](Value sum, const Lanes& lanes) { finish(sum, lanes); });
}

void keep_sums(const Tensor& buffer, const std::vector<Sum>& sums, const Index& earlier) {
  add_earlier(buffer, sums, earlier);
  for (const auto& [value, lanes] : sums) buffer.builder->store(value, buffer.at(lanes.first));
}

bool Sink::needs_buffer(const Layout& result, const Epilogue& epilogue, int along) {
  constexpr int most_operations_in_tile = 3;
  const auto suits = [&](const Layout& layout) {
    return layout.block == 1 && (layout.is_contiguous(along) || layout.step(along) == 0);
  };
  return !suits(result) || !std::ranges::all_of(epilogue.operands, suits) ||
         epilogue.operations(0) > most_operations_in_tile;
}

void Sink::count(const Tally& tally, const Layout& result, const Epilogue& epilogue) const {
  const double vectors =
      volume(largest_box) / real(largest_box[along]) * real(ceil_divide(largest_box[along], type.lanes));
  tally.add(Price::arithmetic, vectors * epilogue.operations());
  tally.add(is_buffered ? Price::buffered_sum : Price::stored_sum, vectors);
  if (is_buffered)
    count_copy(tally.times(Price::flushed_copy), type.scalar, buffer_layout(type, along, largest_box), largest_box,
               result);
}

Sink::Writer Sink::open(const Target& target, const Destination& destination) const {
  Builder& builder = *destination.tensor.builder;
  const Tensor buffer = is_buffered || chunks > 1
                            ? task_buffer(builder, "sums", type.scalar, buffer_layout(type, along, largest_box))
                            : Tensor{&builder};
  if (is_buffered) {
    return {[=](const Box& box, const std::vector<Sum>& sums, const Index& chunk) {
              keep_sums(buffer.placed_at(box.origin), sums, chunk);
            },
            [=, scalar = type.scalar](const Box& box) {
              destination.finish(target, scalar, buffer.placed_at(box.origin), box);
            }};
  }
  const auto put = [=, last = chunks - 1](const Box& box, const std::vector<Sum>& sums, const Index& chunk) {
    const Tensor kept = buffer.placed_at(box.origin);
    add_earlier(kept, sums, chunk);
    kept.builder->guard(
        chunk, {.max = last - 1}, [&] { keep_sums(kept, sums); },
        [&] {
          for (const auto& [value, lanes] : sums) destination.finish(value, lanes);
        });
  };
  return {put, [](const Box&) {}};
}

}  // namespace cj
