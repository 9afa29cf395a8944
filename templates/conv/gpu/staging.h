// Copies of the inputs that tiles can fetch in whole vectors: they have their channels last, with zeros after each
// group's. A copy of x also has its padding, if that is not 0 or the channels are few. A stage of its own writes each.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// Whether the matrix units might gain by it.
bool may_want_staging(const Convolution& conv);
const char* objection_to_staging(const Convolution& conv);
/// The same convolution on the copies. Its w claims the added channels too.
Convolution on_staged_inputs(const Convolution& conv);
void count_staging(const Tally& tally, const Convolution& conv);
/// Writes the copies, for the convolution that `on_staged_inputs` gave.
Context stage_inputs(const Context& context, const Convolution& staged);

}  // namespace cj::conv
