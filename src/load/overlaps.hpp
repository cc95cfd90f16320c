// Finds sized fields that share some of their memory but not all, as a slip in an arena's offsets
// makes them. ties.hpp has those that share all of it.
#pragma once

#include "load/match.hpp"

namespace statedict::detail {

/// Fills `Match::overlaps`, once the twins are known.
void find_overlaps(Match& match);

}  // namespace statedict::detail
