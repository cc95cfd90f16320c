// A load for the features that are built on one.
#pragma once

#include <functional>

#include "load/match.hpp"
#include "statedict/load.hpp"

namespace statedict::detail {

/// `adjust` sees the match once it is known to fit, and before any byte moves. It may change the
/// assignments, or throw to leave the model as it was.
LoadReport load(const Field& model, const Checkpoint& source, const LoadOptions& options,
                const std::function<void(Match&)>& adjust);

}  // namespace statedict::detail
