#include "compiler/ir/verify.h"
#include "compiler/passes/passes.h"

namespace cj::passes {

ir::Program lower(ir::Program program, const Observer& observe) {
  const auto after = [&](std::string_view pass) {
#ifndef NDEBUG
    ir::verify(program);
#endif
    if (observe) observe(pass, program);
  };
  after("template");
  program = partition(program);
  after("partition");
  remove_dead_code(program);
  after("remove_dead_code");
  return program;
}

}  // namespace cj::passes
