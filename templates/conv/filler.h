// Merged phases have as many taps as the longest, so zeros fill the others. Such a zero adds nothing for a finite
// input, but would turn an infinity or a NaN outside the phase's window into a NaN. Rows where that may have happened
// are summed again without the filler.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// `site` has a convolution of one group and stride 1, whose dense y holds plain sums and whose filters are contiguous.
/// `is_real` is laid out like w with one channel, and is 0 for the filler.
void redo_without_filler(const Site& site, const Tensor& is_real, int64_t tasks);

}  // namespace cj::conv
