// Keeps a config's `tie_word_embeddings` true to the weights. Any other tie is written under both
// names.
#pragma once

#include <string>
#include <vector>

#include "hf/config.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// Unties the config if the output layer differs from the embedding. Returns the tensors that
/// `from_pretrained` will make from others, and that need not be written.
std::vector<std::string> follow_ties(const Checkpoint& weights, ModelConfig& config,
                                     const TransferOptions& options);

}  // namespace statedict::detail
