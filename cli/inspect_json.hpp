// The output of `inspect --json`.
#pragma once

#include <string>

#include "inventory.hpp"

namespace statedict::cli {

/// Throws `ErrorKind::limit` if shared values would make the text too long.
std::string inventory_json(const Inventory& inventory);

}  // namespace statedict::cli
