// Vectorized conversions between float32 and each other floating type. Unlike the kernels built on
// them, they need pointers aligned for their type, and a count that is a multiple of `kFloatLanes`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "statedict/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {

inline constexpr std::size_t kFloatLanes = 16;

/// Neither takes float32 itself, or 2^31 elements.
Losses floats_to_float32(const void* in, DType from, float* out, std::size_t count);
Losses float32_to_floats(const float* in, void* out, DType to, std::size_t count);

}  // namespace statedict::detail
