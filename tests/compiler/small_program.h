#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ir/walk.h"

namespace cj::test {

inline constexpr ir::Type four_floats{ir::Scalar::f32, 4};
inline constexpr int64_t small_elements = 4096;

using SmallBody = std::function<void(ir::Builder&, const ir::Address& data)>;

/// One task that works on one buffer.
inline ir::Program small_program(const SmallBody& body) {
  ir::Builder builder(1);
  const ir::Address data = builder.argument(0, "data", ir::Scalar::f32, small_elements, true);
  builder.stage("small", ir::Phase::run, 1, [&](const ir::Index&) { body(builder, data); });
  return std::move(builder).finish();
}

template <class Node>
int count_of(const ir::Program& program) {
  int count = 0;
  ir::walk(program.stages[0].body,
           [&](const ir::Statement& statement) { count += std::holds_alternative<Node>(statement.node) ? 1 : 0; });
  return count;
}

}  // namespace cj::test
