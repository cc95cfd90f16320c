// Finds the subtree of the file that each state field takes. Such a field is matched by the names
// after renaming, but reads the file's own tree.
#pragma once

#include <cstddef>

#include "load/match.hpp"

namespace statedict::detail {

/// Sets each state's `original`, or makes it a mismatch. The items' root has names that are
/// `prefix_length` bytes shorter than their leaves'.
void locate_states(Match& match, std::size_t prefix_length, bool remapped);

/// What the field is given of `root`. Of the transforms, only `shard` reaches into it.
Checkpoint subtree_for(const StateField& state, const Checkpoint& root);

}  // namespace statedict::detail
