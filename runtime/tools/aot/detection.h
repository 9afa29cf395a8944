// The code by which a generated library learns what its processor can run.
#pragma once

#include "compiler/llvm/writer.h"
#include "runtime/options/options.h"

namespace cj::aot {

/// Outside any function. `best` is the first of the library's targets.
void write_detection(llvm::Writer& out, const Options& best);
/// An i1.
llvm::Typed runs(llvm::Writer& out, const Options& target);

}  // namespace cj::aot
