// Guesses what a name that was not found should have been. A guess is only ever shown.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "items/items.hpp"
#include "model/layouts.hpp"

namespace statedict::detail {

/// A hint that follows "not in the file", starting with "; ", or nothing. Its cost is linear in the
/// candidates, so ask only for the names that are shown.
std::string suggest(std::string_view name, const Accepted& shape,
                    std::span<const Item* const> candidates);

}  // namespace statedict::detail
