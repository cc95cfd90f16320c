// Says how two tensors differ, where one of the usual slips accounts for it.
#pragma once

#include "compare/judge.hpp"

namespace statedict::detail {

/// Sets the diagnosis and explanation of a pair that has been judged. Each guess that the pair's
/// sums allow is tested on every element, and dropped at the first chunk that contradicts it.
void diagnose(Pair& pair, unsigned threads);

}  // namespace statedict::detail
