// Makes sure that tensors have the names of a model alone. `from_pretrained` passes over a name
// that it does not know, and leaves the weight random.
#pragma once

#include "statedict/checkpoint.hpp"
#include "tree/names.hpp"

namespace statedict::detail {

/// `weights` without the prefixes of PyTorch's wrappers. Throws for a run's tree, an optimizer or
/// an adapter's layers.
Checkpoint as_published(const Checkpoint& weights);

void expect_no_run(const Names& names);
void expect_no_optimizer(const Checkpoint& weights);

}  // namespace statedict::detail
