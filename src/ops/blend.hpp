// The weighted average of two tensors, computed piece by piece as it is read.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// `tau * source + (1 - tau) * target`, in the dtype of `target`, which is floating or complex and
/// has one piece. The shapes are equal. It may be copied onto the memory of `target` itself.
/// A dtype narrower than float32 is rounded up or down, differently in each `round`, so that steps
/// below its precision add up.
LazyTensor blend(const LazyTensor& target, const LazyTensor& source, double tau,
                 std::uint32_t round);

}  // namespace statedict::detail
