// The weights that a model ties, of which its file may have only one.
#pragma once

#include "hf/transformers/model_class.hpp"
#include "items/items.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// The places of weights that are tied. The others are made from the first.
using TieGroup = std::vector<std::size_t>;

/// It stops reading at the first difference.
bool have_equal_bytes(const Item& a, const Item& b, const TransferOptions& options);

/// Adds the weights that the `loaded` ones have only through a tie, at the end.
std::vector<TieGroup> complete_ties(Items& loaded, std::span<const Tie> ties);

/// Keeps the config's `tie_word_embeddings` true to the weights. If tied ones differ, it unties the
/// config, and gives every tied weight a tensor. Otherwise, with `drops_copies`, it leaves out
/// those that `from_pretrained` will make from others.
Checkpoint follow_ties(const Checkpoint& weights, ModelConfig& config, bool drops_copies,
                       const TransferOptions& options);

/// Whether the config may say that the class is untied. One that may not still gets weights that
/// differ from transformers 5 on, so this throws only for an older config.
bool can_be_untied(const ModelClass& kind);

}  // namespace statedict::detail
