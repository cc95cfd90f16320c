// Changed copies of dicts with text keys. The copies share the values.
#pragma once

#include <initializer_list>

#include "tree/value.hpp"

namespace statedict::detail {

/// A null `value` removes the key. What is no dict counts as an empty one.
const Value* with_key(const Value& dict, std::string_view key, const Value* value, Tree& tree);
const Value* without_keys(const Value& dict, std::initializer_list<std::string_view> keys,
                          Tree& tree);

}  // namespace statedict::detail
