#include "tree/edit.hpp"

#include <algorithm>

namespace statedict::detail {

const Value* with_key(const Value& dict, std::string_view key, const Value* value, Tree& tree) {
  Dict copy = dict.is<Dict>() ? *dict.get<Dict>() : Dict{};
  const auto found = std::ranges::find_if(copy.items, [&](const Dict::Item& item) {
    return item.first->is<String>() && *item.first->get<String>() == key;
  });
  if (found == copy.items.end()) {
    if (value != nullptr) copy.items.emplace_back(tree.add(std::string(key)), value);
  } else if (value != nullptr) {
    found->second = value;
  } else {
    copy.items.erase(found);
  }
  return tree.add(std::move(copy));
}

const Value* without_keys(const Value& dict, std::initializer_list<std::string_view> keys,
                          Tree& tree) {
  const Value* rest = &dict;
  for (const std::string_view key : keys) rest = with_key(*rest, key, nullptr, tree);
  return rest;
}

}  // namespace statedict::detail
