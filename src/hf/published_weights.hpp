// Makes sure that tensors have the names of a model alone. `from_pretrained` passes over a name
// that it does not know, and leaves the weight random.
#pragma once

#include <string>
#include <vector>

#include "hf/config.hpp"

namespace statedict::detail {

/// `weights` without the prefixes of PyTorch's wrappers. Throws for a run's tree, an optimizer or
/// an adapter's layers. With `is_borrowed`, the config is not the source's own, and must fit.
Checkpoint as_published(const Checkpoint& weights, const ModelConfig& config, bool is_borrowed);

void expect_no_optimizer(const Checkpoint& weights);

}  // namespace statedict::detail
