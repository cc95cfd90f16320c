// GGUF's metadata as values.
#pragma once

#include <optional>
#include <span>

#include "tree/value.hpp"

namespace statedict::detail::gguf {

/// The item has been parsed or made here.
const Value* decode(const TypedItem& item, Tree& tree);

/// Null if there is none.
const TypedItem* find(std::span<const TypedItem> items, std::string_view key);

/// The integer under `key`. Throws `ErrorKind::corrupt` if it is something else.
std::optional<std::int64_t> integer_at(std::span<const TypedItem> items, std::string_view key);

/// Throws `ErrorKind::corrupt` for one that no file could have.
std::uint64_t alignment_of(std::span<const TypedItem> items);

void append_string(std::string& out, std::string_view text);

}  // namespace statedict::detail::gguf
