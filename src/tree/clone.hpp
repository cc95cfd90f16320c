// Copies a tree of values into another arena.
#pragma once

#include <functional>

#include "tree/value.hpp"

namespace statedict::detail {

/// Copies `root` and all below it into `tree`, with its cycles and shared references. Each tensor
/// becomes what `replace` makes of it, and loses its stored parts.
const Value* clone(const Value& root, Tree& tree,
                   const std::function<TensorPtr(const TensorPtr&)>& replace);

}  // namespace statedict::detail
