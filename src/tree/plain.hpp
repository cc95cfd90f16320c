// Which parts of a tree can be written out as they are.
#pragma once

#include "tree/value.hpp"

namespace statedict::detail {

/// Whether Python can hash it, and it is small: a number, text, bytes, None or a tuple of those.
bool is_plain_key(const Value& value);

/// Whether it is what a `state_dict()` has as `_metadata`: a dict of small dicts of plain keys.
bool is_plain_metadata(const Value& value);

}  // namespace statedict::detail
