// Finds the name that a misspelled one stands for.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace statedict::detail {

/// Edit distance is quadratic, so a search looks at only this many names.
inline constexpr std::size_t kMostCompared = 2000;

/// Of the last 64 bytes of each.
std::size_t edit_distance(std::string_view a, std::string_view b);

/// The "model." by which "model.fc.bias" is longer than "fc.bias", or nothing.
std::string_view extra_prefix(std::string_view longer, std::string_view shorter);

/// The candidate that `name` most likely stands for, if any is close.
std::optional<std::string_view> nearest_name(std::string_view name,
                                             std::span<const std::string_view> candidates);

}  // namespace statedict::detail
