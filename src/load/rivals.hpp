// Keeps the search from taking a run's second model, such as an EMA, because the first one's names
// are slightly off.
#pragma once

#include "load/plan.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::mismatch` if another part of `names` nearly fits the model too, and is as
/// likely to be the one that was meant as the root that the search has `found`.
void expect_no_rival(const LoadPlan& found, const Names& names);

}  // namespace statedict::detail
