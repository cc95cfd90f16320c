// What transformers' classes and PyTorch's optimizers call their tensors. No checkpoint says what a
// tensor is for, so its name must.
#pragma once

#include <optional>
#include <string_view>

#include "items/items.hpp"

namespace statedict::detail {

bool names_word_embedding(std::string_view name);
/// The weight of an output layer, which a config may tie to the word embedding.
bool names_output_layer(std::string_view name);
/// A tensor that may have a row for each token: an embedding, or a head's weight or bias.
bool names_part_of_vocabulary(std::string_view name);
/// The bias by which a mixture of experts balances its load.
bool names_router_bias(std::string_view name);
bool names_optimizer_state(std::string_view name);

/// Of the first one that is selected. Empty if there is none.
Dims word_embedding_shape(const Items& items);

/// The type that most of the selected floating-point elements have. Those of one byte do not count,
/// since no model is loaded as such.
std::optional<DType> usual_dtype(const Items& items);

}  // namespace statedict::detail
