// Turns names, shapes and sizes into text that is safe on a terminal or in JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace statedict::detail {

/// The length of the well-formed UTF-8 character that `text` starts with, or 0.
std::size_t utf8_length(std::string_view text);
bool is_utf8(std::string_view text);
/// The same, but with lone surrogates too, which is how a pickle holds any `str` of Python's.
bool is_python_text(std::string_view text);

/// Of the ASCII letters.
std::string lower_case(std::string_view text);

/// Escapes control characters and bytes that are not UTF-8, and cuts the text after `most` bytes.
std::string printable(std::string_view text, std::size_t most = 400);

/// Appends a quoted JSON string. A byte that is not UTF-8 is written as its Latin-1 character.
void append_json_string(std::string& out, std::string_view text);

/// "[2, 3]"
std::string shape_text(std::span<const std::int64_t> shape);
/// "1.5 MiB"
std::string size_text(std::uint64_t bytes);
/// "1 tensor", "2 tensors"
std::string count_text(std::uint64_t count, std::string_view noun);
/// "a, b, c and 7 more", each name made printable.
std::string list_text(std::span<const std::string> names, std::size_t most = 8);

/// "`prefix`.`name`", or the one that isn't empty.
std::string join_name(std::string_view prefix, std::string_view name);
/// The number that a segment such as "12" stands for. "012" and "-1" are no indices.
std::optional<std::uint64_t> parse_index(std::string_view segment);

}  // namespace statedict::detail
