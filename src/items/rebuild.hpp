// Turns the items of a plan back into a tree.
#pragma once

#include "items/items.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// A checkpoint of the selected `items`, which came from the `names` of `source`. Each is nested as
/// levels.hpp reads its name. Objects with children become dicts, a list that
/// lost elements becomes a dict by index, and no reference is shared or cyclic.
Checkpoint rebuild(const Checkpoint& source, const Names& names, const Items& items);

}  // namespace statedict::detail
