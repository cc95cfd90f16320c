// Conversions from and to the integer types and bool.
#pragma once

#include <cstddef>
#include <cstdint>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// From an integer type or bool to float32, float64 or int64, rounding once. A uint64 wraps.
void widen_integers(const void* in, DType from, void* out, DType to, std::size_t count);

/// From float64, int64 or uint64 to an integer type or bool. Returns the number of values that
/// don't fit exactly.
std::uint64_t narrow_to_integers(const void* in, DType from, void* out, DType to,
                                 std::size_t count);

}  // namespace statedict::detail
