// Finds the modules that a LoRA of diffusers or kohya names, in a pipeline or in one of its models.
#pragma once

#include "hf/adapters/adapter.hpp"
#include "items/items.hpp"

namespace statedict::detail {

/// The adapter with the model's own names. A layer that finds no weight keeps its name.
Adapter with_names_of(const Items& model, Adapter adapter);

}  // namespace statedict::detail
