// Pairs the values of two checkpoints by name.
#pragma once

#include <vector>

#include "compare/judge.hpp"
#include "rules/select.hpp"

namespace statedict::detail {

/// The selected values, in the order of `expected`, and then those that only `actual` has. The
/// selection applies as `CompareOptions` says. Both checkpoints must outlive the result.
std::vector<Pair> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                               const Selection& selection);

}  // namespace statedict::detail
