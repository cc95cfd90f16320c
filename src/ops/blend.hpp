// The weighted average of two tensors, computed piece by piece as it is read.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// `tau * source + (1 - tau) * target`, in the dtype of `target`, which is floating or complex and
/// has one piece. The shapes are equal. It may be copied onto the memory of `target` itself.
LazyTensor blend(const LazyTensor& target, const LazyTensor& source, double tau);

}  // namespace statedict::detail
