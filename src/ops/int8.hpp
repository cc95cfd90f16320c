// Symmetric quantization to int8, with a scale for each index of axis 0.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// The codes, in [-127, 127], and float32 scales that broadcast over them. A row of zeros has the
/// scale 1. Reading either throws `ErrorKind::range` if a value is not finite.
std::vector<LazyTensor> quantize_to_int8(const LazyTensor& tensor);

/// Whether the two have the dtypes and shapes that `quantize_to_int8` gives.
bool are_int8_parts(const LazyTensor& codes, const LazyTensor& scales);

}  // namespace statedict::detail
