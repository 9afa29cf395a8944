#include "compiler/x86/x86.h"

namespace cj::x86 {

std::string compile(const ir::Program& program, const ir::Stage& stage, const Target& target) {
  Function function = select(program, stage, target);
  allocate(function, general_register_count, target.vector_registers);
  return emit(function, target);
}

MachineCode compile(const ir::Program& program, const Target& target) {
  MachineCode code;
  for (const ir::Stage& stage : program.stages) {
    code.bytes.resize(code.entries.emplace_back(round_up(std::ssize(code.bytes), cache_line_bytes)));
    code.bytes += compile(program, stage, target);
  }
  return code;
}

}  // namespace cj::x86
