// Finds the fields of a model that stand for the same memory, so that one tensor fills them all.
#pragma once

#include "load/match.hpp"

namespace statedict::detail {

Footprint footprint_of(const Assignment& assignment);

/// Gives assignments their twins, and moves the missing fields that another's tensor fills to
/// `tied`. Formats that cannot tie tensors keep only one name of each.
void find_ties(Match& match);

/// The assignment's tensor with its axes in the order of the field's memory. Twins agree if these
/// do.
TensorPtr in_memory_order(const Assignment& assignment);

/// Whether twins are known to agree without reading them.
bool agree_unread(const Assignment& assignment, const Assignment& twin);

}  // namespace statedict::detail
