// The mean of LoRAs. That of their factors is another change than the mean of their changes, so the
// factors are put side by side, and the ranks add up.
#pragma once

#include <span>

#include "hf/adapters/adapter.hpp"

namespace statedict::detail {

struct AdapterMean {
  std::map<std::string, TensorPtr, std::less<>> factors;  ///< By their names in the last adapter.
  SourcePtr config;
};

/// Nullopt if the last checkpoint has no LoRA. The sum of the weights is not zero. Throws
/// `ErrorKind::unsupported` for what is no plain LoRA of PEFT's.
std::optional<AdapterMean> mean_of_adapters(std::span<const Checkpoint> adapters,
                                            std::span<const double> weights);

}  // namespace statedict::detail
