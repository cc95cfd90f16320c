// Metadata that has types of its own, as GGUF's does. It stays as its format stores it, since a
// vocabulary would be a great many values, and becomes values only when they are asked for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace statedict::detail {

class Tree;
struct Value;

struct TypedItem {
  std::string key;
  std::uint32_t type;  ///< In the format's numbering.
  std::string bytes;
  /// For a value that a step has set, what a format with only text holds of it.
  std::optional<std::string> text = {};
};

struct TypedMetadata {
  std::vector<TypedItem> items;
  const Value* (*decode)(const TypedItem& item, Tree& tree);
};

}  // namespace statedict::detail
