// The weight that PyTorch's weight norm stands for: direction * magnitude / |direction|.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// The norm runs over the axes where `magnitude` has extent 1, or over all if it is a scalar.
/// Throws `ErrorKind::mismatch`.
LazyTensor folded_weight_norm(const TensorPtr& magnitude, const TensorPtr& direction);

}  // namespace statedict::detail
