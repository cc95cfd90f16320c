// Says which of a file's tensors its entries leave out, and how to reach them.
#pragma once

#include "base/source.hpp"
#include "tree/names.hpp"

namespace statedict::detail {

/// Adds to the tree's notes. `names` has all its leaves and branches.
void note_unlisted_tensors(const Names& names, Tree& tree);

/// Says that the file goes on after its `what`, which ends at `end`. Padding gets no note.
void note_rest(const Source& file, std::uint64_t end, std::string_view what, Tree& tree);

}  // namespace statedict::detail
