// The inner loop of a tensor's statistics, vectorized for the CPU that runs it.
#pragma once

#include <span>

namespace statedict::detail {

struct Moments {
  double min;
  double max;
  double pivot;    ///< The number within the values' range that is nearest to zero.
  double sum;      ///< Of the distances from `pivot`.
  double squares;  ///< Of those distances.
};

/// There is at least one value. The result holds only if `squares` is finite, which it is not if
/// any value isn't.
Moments moments_of(std::span<const float> values);

}  // namespace statedict::detail
