// Tells which of the classes and functions that a pickle names are worth a look.
#pragma once

#include <string>
#include <vector>

#include "tree/value.hpp"

namespace statedict::cli {

/// Those that are no part of how PyTorch saves tensors and plain containers, sorted. Python would
/// import them, and may call them.
std::vector<std::string> foreign_callables(const detail::Tree& tree);

}  // namespace statedict::cli
