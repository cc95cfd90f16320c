// Follows a dotted path into a tree whose keys may hold dots themselves.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "tree/names.hpp"

namespace statedict::detail {

/// `children`, and what has no name: a tensor's parts and attributes, and an object's unlisted
/// ones.
std::vector<Child> addressable_children(const Value& value);

/// The value named `path`, or if there is none a dict of everything whose name starts with
/// "`path`.". The empty path is the root.
std::optional<Checkpoint> find_subtree(const Checkpoint& root, std::string_view path);

}  // namespace statedict::detail
