// Tells the unused values that a model should have taken from those that are fine to leave.
#pragma once

#include <span>
#include <vector>

#include "load/match.hpp"

namespace statedict::detail {

/// The selected items without which the model would compute something else than the file's does:
/// tensors and extra state within its own modules, and further numbered layers.
std::vector<const Item*> forgotten_items(const Items& items, const Match& match);

/// The model's containers that stay empty, if the `unused` tensors have numbered layers
/// under another name.
std::vector<Problem> misnamed_lists(const Match& match, std::span<const Item* const> unused);

}  // namespace statedict::detail
