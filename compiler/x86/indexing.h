#pragma once

#include "compiler/ir/ir.h"
#include "compiler/x86/writer.h"

namespace cj::x86 {

/// Selects the integer code: loops, guards, lets and addresses.
///
/// An index becomes a chain of partial sums, one for each of its variables from the outermost in.
/// Each sum is set up where its variable is bound and stepped with that loop, and is shared by all
/// indices that begin alike. An inner loop so holds only one pointer step for each stream.
class Indexing {
 public:
  Indexing(const ir::Program& program, const ir::Stage& stage, Writer& writer);

  Memory memory(const ir::Address& address);
  void jump_unless_within(const ir::Index& index, ir::Range wanted, int label);
  void bind(const ir::Let& let);
  void bind(const ir::Fetch& fetch);
  /// The value of `index`, in a register of its own.
  Register evaluate(const ir::Index& index);

  struct OpenLoop {
    ir::Variable variable;
    Instruction back_edge;
    int exit;
  };
  OpenLoop open(const ir::Loop& loop);
  void close(const OpenLoop& loop);

 private:
  struct Sum {
    Register outer;  // or none
    int64_t coefficient;
    Register total;  // outer + coefficient * variable
  };
  struct Binding {
    Register value = no_register;
    Writer::Segment setup = 0;
    bool starts_at_zero = false;
    std::vector<Sum> sums;
  };

  Binding& binding(ir::Variable variable) { return bindings_[static_cast<int>(variable)]; }
  ir::Range range(const ir::Index& index) const { return range_of(index, program_.ranges); }
  Register integer(const Instruction& instruction) { return writer_.define(Bank::general, instruction); }
  /// start + scale * (the terms of `index`), in a register that others may share.
  Register sum_of_terms(Register start, const ir::Index& index, int64_t scale);
  Register quotient(const ir::Index& dividend, int64_t divisor);

  const ir::Program& program_;
  Writer& writer_;
  Writer::Segment entry_;
  std::vector<Register> arguments_;
  std::vector<Binding> bindings_;  // by Variable
};

}  // namespace cj::x86
