// Follows a dotted path into a tree whose keys may hold dots themselves.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "tree/names.hpp"

namespace statedict::detail {

/// `children`, and for a sparse or quantized tensor its stored parts.
std::vector<Child> addressable_children(const Value& value);

/// The value named `path`, or a dict of everything whose name starts with "`path`.". The empty path
/// is the root.
std::optional<Checkpoint> find_subtree(const Checkpoint& root, std::string_view path);

}  // namespace statedict::detail
