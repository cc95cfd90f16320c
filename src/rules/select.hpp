// Takes a root, filters and renames: once, for load, save, convert and compare.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "rules/items.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/strings.hpp"

namespace statedict::detail {

/// The members mean what they do in `LoadOptions`.
struct Selection {
  std::optional<std::string> top_level_key = {};
  Strings include = {};
  Strings names = {};
  std::function<bool(const Entry&)> where = {};
  Strings exclude = {};
  Remap remap = {};
  bool compact_indices = false;

  [[nodiscard]] bool filters() const {
    return !include.empty() || !names.empty() || where || !exclude.empty();
  }
  [[nodiscard]] bool renames() const { return !remap.empty() || compact_indices; }
};

/// From any options that have the members of a `Selection`.
template <class Options>
Selection selection_of(const Options& options) {
  return {options.top_level_key, options.include, options.names,          options.where,
          options.exclude,       options.remap,   options.compact_indices};
}

/// Filters and then renames. Throws `ErrorKind::invalid_argument` for a bad pattern, or for two
/// names that land on one.
void apply_selection(Items& items, const Selection& selection);

/// What is selected, under its new names, nested as before where the names allow.
Checkpoint select(const Checkpoint& source, const Selection& selection);

}  // namespace statedict::detail
