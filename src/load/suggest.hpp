// Guesses what a name that was not found should have been. A guess is only ever shown.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/layouts.hpp"
#include "steps/items.hpp"

namespace statedict::detail {

/// A hint that follows "not in the file", starting with "; ", or nothing. Its cost is linear in the
/// candidates, so ask only for the names that are shown.
std::string suggest(std::string_view name, const Accepted& shape,
                    std::span<const Item* const> candidates);

/// The candidate that `name` most likely stands for, if any is close.
std::optional<std::string_view> nearest_name(std::string_view name,
                                             std::span<const std::string_view> candidates);

}  // namespace statedict::detail
