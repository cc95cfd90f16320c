// The options that choose and rename, and the steps that they stand for.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "items/items.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/strings.hpp"
#include "statedict/transform.hpp"
#include "transfer/transfer.hpp"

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

/// The leaves and branches of `root`. After the leaves come the hidden tensors that the selection
/// asks for: by their names, or by a pattern that does not just select what they belong to. The
/// attributes of codes always do.
Names names_for(const Checkpoint& root, const Selection& selection);
/// The same checkpoint, whose `Subtree::names` are those.
Checkpoint with_hidden_tensors(const Checkpoint& root, const Selection& selection);

/// Its filters and then its renames, which throw `ErrorKind::invalid_argument` for a bad pattern,
/// or for two names that land on one. The key is left to the caller.
std::vector<Transform> steps_of(const Selection& selection);

}  // namespace statedict::detail
