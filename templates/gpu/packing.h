// A copy of a factor, in the order that a product's tiles read fastest.
#pragma once

#include "templates/gpu/gemm.h"

namespace cj::gpu {

/// For an estimate.
Factor packed_shape(const Factor& factor, const Gemm::Choice& choice);
Factor pack(Builder& builder, ir::Phase phase, const Factor& factor, int64_t groups, const Gemm::Choice& choice,
            const std::function<Address(int64_t elements)>& allocate);

}  // namespace cj::gpu
