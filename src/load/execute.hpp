// Carries out a match, all or nothing.
#pragma once

#include "load/match.hpp"
#include "statedict/load.hpp"

namespace statedict::detail {

/// The first pass builds empty fields aside and checks whatever needs the bytes. The second writes
/// sized fields, and then what was built is moved in. `root` serves the fields that load a subtree
/// by themselves. Adds to the report's `applied`, `errors` and `overflowed`.
void fill(Match& match, const Checkpoint& root, const LoadOptions& options, LoadReport& report);

}  // namespace statedict::detail
