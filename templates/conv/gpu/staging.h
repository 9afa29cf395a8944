// A copy of x that tiles can fetch in whole vectors, with no test: it has its channels last, zeros after each group's,
// and its padding. A stage of its own writes it.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// Whether the matrix units might gain by it.
bool may_want_staging(const Convolution& conv);
const char* objection_to_staging(const Convolution& conv);
/// The same convolution on the copy. Its w claims the added channels too.
Convolution on_staged_input(const Convolution& conv);
void count_staging(const Tally& tally, const Convolution& conv, const Convolution& staged);
Tensor stage_input(const Context& context, const Convolution& staged);

}  // namespace cj::conv
