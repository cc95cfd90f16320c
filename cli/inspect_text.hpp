// The output of `inspect` for people.
#pragma once

#include <string>

#include "inventory.hpp"

namespace statedict::cli {

struct TextOptions {
  bool fold = true;         ///< Repeated layers appear once.
  bool all_values = false;  ///< Long runs of values that aren't tensors are not cut short.
};

std::string inventory_text(const Inventory& inventory, const TextOptions& options);

}  // namespace statedict::cli
