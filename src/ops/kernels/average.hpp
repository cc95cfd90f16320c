// The inner loop of a soft update, and of a mean.
#pragma once

#include <cstddef>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// Sets `target = tau * source + (1 - tau) * target`, for float32 or float64. Where the two are
/// equal the value stays exactly, so that constants do not drift. They may be the same array.
void average(const void* source, void* target, DType dtype, std::size_t count, double tau);

}  // namespace statedict::detail
