// The one reader of JSON, for configs, indexes and settings. It gives plain values.
#pragma once

#include <string_view>

#include "base/source.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// It takes UTF-8, UTF-16 and UTF-32, and what Python writes beyond JSON: NaN, Infinity and large
/// integers. Of equal keys the last counts, as in Python. Throws `ErrorKind::corrupt`, with the
/// line and column, or `ErrorKind::limit`.
const Value* parse_json_tree(std::string_view text, Tree& tree);

/// A list that is too long to become values. Each of its elements is text, or a list of texts.
struct TextList {
  std::string_view key;             ///< The tree has an empty list under it.
  std::vector<std::string>& texts;  ///< The texts of an inner list are joined by spaces.
};

/// Parses a file, which is bounded by `Limits::header_bytes`.
const Value* read_json_tree(const Source& file, Tree& tree, const TextList* apart = nullptr);
/// The same, but equal keys in one object are an error.
const Value* read_json_with_distinct_keys(const Source& file, Tree& tree);

/// '{' or '[' if the file is text that starts as such JSON does, and otherwise 0.
char json_opener(const Source& file);

/// What `parse_json_tree` gave, as Python's `json.dumps` writes it with an indent of 2.
std::string json_text_of(const Value& value);
/// The same without white space.
std::string compact_json_of(const Value& value);

}  // namespace statedict::detail
