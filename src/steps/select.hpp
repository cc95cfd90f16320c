// Takes a root, filters and renames: once, for load, save, convert and compare.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "statedict/checkpoint.hpp"
#include "statedict/strings.hpp"
#include "statedict/transform.hpp"
#include "steps/items.hpp"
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
/// asks for: by their names, or by a pattern that does not just select what they belong to.
Names names_for(const Checkpoint& root, const Selection& selection);
/// The same checkpoint, whose `Subtree::names` are those.
Checkpoint with_hidden_tensors(const Checkpoint& root, const Selection& selection);

/// Filters and then renames items that came from below `branches`. Throws
/// `ErrorKind::invalid_argument` for a bad pattern, or for two names that land on one.
void apply_selection(Items& items, std::span<const Branch> branches, const Selection& selection);

/// A note for each pattern of the selection that matches nothing, which is mostly a slip.
std::vector<std::string> idle_patterns(std::span<const Leaf> leaves, const Selection& selection);
std::string idle_pattern_note(std::string_view option, std::string_view pattern);
/// How such a note ends.
inline constexpr std::string_view kMatchesNothing = " matches nothing";

/// What is selected, under its new names, nested as before where the names allow. Its notes end
/// with those of `idle_patterns`.
Checkpoint select(const Checkpoint& source, const Selection& selection);

/// The same, transformed and rounded as by a load. The transforms select by patterns, not by type.
Checkpoint select(const Checkpoint& source, const Selection& selection,
                  std::span<const Transform> transforms, std::optional<DType> precision,
                  const TransferOptions& options);

}  // namespace statedict::detail
