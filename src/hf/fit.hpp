// Finds weights that do not fit a config, which `from_pretrained` would leave random in silence.
// We know no class's whole list of weights, so those that came with the config stand for it.
#pragma once

#include <optional>

#include "hf/config.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::mismatch`. `originals` are the weights that came with the config, if any.
/// Their shapes count only if the config `is_borrowed`, since a step may reshape on purpose.
void expect_fit(const Checkpoint& weights, const ModelConfig& config,
                const std::optional<Checkpoint>& originals, bool is_borrowed);

}  // namespace statedict::detail
