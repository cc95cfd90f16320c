// Symmetric quantization to int8, with a scale for each index of axis 0.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// The codes, in [-127, 127], and float32 scales that broadcast over them. A row of zeros has the
/// scale 1. Reading either throws `ErrorKind::range` if a value is not finite.
std::vector<LazyTensor> quantize_to_int8(const LazyTensor& tensor);

}  // namespace statedict::detail
