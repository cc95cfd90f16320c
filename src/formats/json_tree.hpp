// JSON as plain values, for settings.
#pragma once

#include <string_view>

#include "base/source.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// It also takes what Python writes beyond JSON: NaN, Infinity and integers of any size. Of equal
/// keys the last counts, as in Python. Throws `ErrorKind::corrupt` or `ErrorKind::limit`.
const Value* parse_json_tree(std::string_view text, Tree& tree);

/// The same for a file, which is bounded by `Limits::header_bytes`.
const Value* read_json_tree(const Source& file, Tree& tree);

/// What `parse_json_tree` gave, as Python's `json.dumps` writes it with an indent of 2.
std::string json_text_of(const Value& value);

}  // namespace statedict::detail
