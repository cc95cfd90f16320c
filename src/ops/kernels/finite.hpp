// Looks for NaN and infinity at the speed of memory.
#pragma once

#include <span>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// For float16, bfloat16, float32 and float64.
bool are_all_finite(std::span<const std::byte> values, DType dtype);

}  // namespace statedict::detail
