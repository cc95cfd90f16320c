// Adds a LoRA to the weights that it was trained for.
#pragma once

#include "hf/adapters/adapter.hpp"
#include "hf/model_info.hpp"
#include "items/items.hpp"

namespace statedict::detail {

/// Changes `items`, and records in `model` what its config must follow. Returns the tensors that a
/// low rank was added to, as they were.
std::vector<TensorPtr> merge_adapter(Items& items, ModelInfo& model, const Adapter& adapter,
                                     double scale);

}  // namespace statedict::detail
