// Finds out whether one tensor is the other with the indices of one axis in another order.
#pragma once

#include "compare/judge.hpp"

namespace statedict::detail {

/// Sets the diagnosis, and returns true, only if the order holds for every element.
bool find_reordering(Pair& pair, unsigned threads);

}  // namespace statedict::detail
