// Finds the part of a file that holds the model.
#pragma once

#include "load/plan.hpp"

namespace statedict::detail {

/// Plans from `root`, or searches for another where `options` allow and that one
/// fails. The result points into `root`. Throws `ErrorKind::mismatch` if several roots would do.
LoadPlan plan_load(const Field& model, const Checkpoint& root, const LoadOptions& options);

}  // namespace statedict::detail
