// Copies a tree of values into another arena.
#pragma once

#include <vector>

#include "tree/value.hpp"

namespace statedict::detail {

struct Clone {
  const Value* root = nullptr;
  /// Every tensor in the copy, with or without a name. Each still reads the original's storages.
  std::vector<TensorValue*> tensors = {};
};

/// Copies `root` and all below it into `tree`, with its cycles and shared references. Tensors lose
/// their stored parts.
Clone clone(const Value& root, Tree& tree);

}  // namespace statedict::detail
