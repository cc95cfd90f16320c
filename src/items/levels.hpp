// Finds the source's nesting again in a name that rules may have changed.
//
// In {"opt": {"state": {2: {"m": ...}}}}, the name opt.state.2.m has four levels. Renamed to
// optimizer.state.5.m it has the same four, and 5 stands for an integer key. Text that matches no
// level of the source becomes one level, dots and all.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "items/items.hpp"

namespace statedict::detail {

/// One key on the way from the root to an item.
struct Level {
  std::string_view text;  ///< A part of the item's name.
  const Place* place;     ///< What it stands for in the source.
};

/// The last one stands for the item's leaf, which is not the root.
std::vector<Level> levels_of(const Item& item, std::span<const Branch> branches);

/// The part of a place's name that its own key gives.
std::string_view own_name(const Place& place, std::span<const Branch> branches);

/// The place's key if its parent is a dict, and otherwise null.
const Value* dict_key(const Place& place, std::span<const Branch> branches);

/// The integer that a level spells, if the source has an integer as the key of a dict there.
std::optional<std::int64_t> integer_key(const Level& level, std::span<const Branch> branches);

}  // namespace statedict::detail
