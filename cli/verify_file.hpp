// Reads all the stored bytes of one checkpoint's tensors.
#pragma once

#include <string>

#include "input.hpp"

namespace statedict::cli {

/// A line that says how much was read, and what its checksums cover. Throws for damage.
std::string verification(const Checkpoint& checkpoint, const InputArguments& input);

}  // namespace statedict::cli
