// Gives a value the type that it needs as GGUF's metadata. llama.cpp refuses a key of another type
// than it expects.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "tree/value.hpp"

namespace statedict::detail::gguf {

/// "a.b" and "u32" of "a.b:u32". The type is empty unless the key ends in one.
std::pair<std::string, std::string> split_type(const std::string& key);

/// What may decide a key's type, the strongest first. A standard key's type comes before `own`.
struct TypeHints {
  std::string named = {};  ///< Such as "f32", or "str[]" for a list.
  const TypedItem* old = nullptr;
  std::optional<DType> own = {};  ///< Of the value's numbers in C++.
};

/// Text is parsed as JSON, unless the key is text. Throws `ErrorKind::invalid_argument`.
TypedItem typed_item(std::string key, const Value& value, const TypeHints& hints);

/// A tensor of rank 0 as a number, or one of rank 1 as a list.
const Value* value_of(const Tensor& numbers, Tree& tree);

}  // namespace statedict::detail::gguf
