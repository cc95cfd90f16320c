// Reads the fields of PyTorch's and DeepSpeed's pickled objects.
#pragma once

#include "formats/pytorch/arguments.hpp"

namespace statedict::detail {

/// An attribute of an object, or an item of a dict. Null if it is absent or None, or if `value` is.
/// These classes have a handful of fields each, so no more are searched.
inline const Value* find_field(const Value* value, std::string_view name) {
  constexpr std::size_t kMostFields = 256;
  const auto* object = value != nullptr ? value->get<Object>() : nullptr;
  if (object != nullptr) value = object->state;
  // A class with slots has them in the second of two states.
  if (const auto both = items_of(value); both.size() == 2) value = both[1];
  if (value == nullptr || !value->is<Dict>() || value->get<Dict>()->items.size() > kMostFields)
    return nullptr;
  const Value* const found = find_item(value, name);
  return found == nullptr || found->is<None>() ? nullptr : found;
}

}  // namespace statedict::detail
