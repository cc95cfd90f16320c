// A load that patches the model where it lies, all or nothing.
#pragma once

#include "load/load.hpp"

namespace statedict::detail {

/// In place of `load.execute()`, for a checkpoint of deltas whose base lies in the model. A field
/// that turns out not to hold that base is loaded as any other.
LoadReport execute_by_patching(PreparedLoad& load, const LoadOptions& options);

}  // namespace statedict::detail
