// A weight plus the product of two thin matrices, as LoRA trains them.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// `weight + scale * left * right`, in the weight's working type. `left` is [rows, rank] and
/// `right` [rank, columns], and the caller has checked that `weight` has rows * columns elements.
LazyTensor add_low_rank(const LazyTensor& weight, const LazyTensor& left, const LazyTensor& right,
                        double scale);

}  // namespace statedict::detail
