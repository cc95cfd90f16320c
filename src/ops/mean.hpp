// The weighted mean of tensors, element by element.
#pragma once

#include <span>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// The tensors are floating-point or complex, and have one shape. The sum of the weights is
/// positive. The result has their dtype, or one that holds them all. Equal elements stay exact.
LazyTensor weighted_mean(std::span<const TensorPtr> tensors, std::span<const double> weights);

}  // namespace statedict::detail
