// A bias is the filter of a depthwise convolution of ones, so its gradient is that of such a filter.
#include "templates/conv/solvers/solvers.h"
#include "templates/gpu/items.h"

namespace cj::conv {

Plans with_bias_gradient(const Convolution& conv, bool of_y, const Target& target, const Query& query) {
  const Layout& source = of_y ? conv.y : conv.x;
  const Convolution sum{.result = Result::w,
                        .stored = conv.stored,
                        .scalar = conv.scalar,
                        .groups = source.extents[dim::channel],
                        .window = pointwise_window(source.extents),
                        .x = {source.extents},
                        .w = {{source.extents[dim::channel], 1, 1, 1, 1}, {1}},
                        .y = source,
                        .epilogue = conv.epilogue};
  const std::vector<Query> queries = query.for_parts(2);
  const std::vector parts{solve(conv, target, queries[0]), solve(sum, target, queries[1])};
  return compose<Memory>(
      "with the bias's gradient", {}, parts, [=](const Memory& memory, const std::vector<Plan::Write>& writers) {
        Builder& builder = memory.builder;
        writers[0](memory);
        const Address one = builder.scratch("one", sum.stored, 1);
        const auto store_one = [&](const auto&) { builder.store(builder.constant({sum.scalar, 1}, 1), one); };
        target.is_gpu() ? gpu::for_each_vector(builder, "one", ir::Phase::run, {}, 1, store_one)
                        : builder.stage("one", ir::Phase::run, 1, store_one);
        writers[1]({builder, one, memory.operands.at(0), of_y ? memory.y : memory.x, {}, memory.packed_argument});
      });
}

}  // namespace cj::conv
