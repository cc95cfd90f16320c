// The one place that knows through which members a value refers to others. It binds all members of
// each type, so one that is added there does not compile until it is listed here.
#pragma once

#include "tree/value.hpp"

namespace statedict::detail {

/// How a value refers to another.
struct Link {
  enum class Role {
    element,   ///< Of a sequence, or of an object's arguments or elements.
    key,       ///< Of an item or an unlisted item.
    item,      ///< Of a dict, or of an object's items or keywords.
    state,     ///< An object's.
    metadata,  ///< A `state_dict()`'s.
    unlisted,  ///< What an object, a dict or a tensor has without a name.
    parts,     ///< A tensor's.
  };

  Role role;
  std::size_t index = 0;       ///< Of an element.
  const Value* key = nullptr;  ///< Of an item, listed or not.
};

/// Calls `visit(reference, link)` for each reference that is not null. If `value` is not const,
/// `visit` may change the reference.
template <class AnyValue, class Visit>
void for_each_reference(AnyValue& value, const Visit& visit) {
  using enum Link::Role;
  const auto visit_one = [&](auto& reference, Link::Role role) {
    if (reference != nullptr) visit(reference, Link{role});
  };
  const auto visit_elements = [&](auto& list) {
    for (std::size_t i = 0; i < list.size(); ++i) visit(list[i], Link{element, i});
  };
  const auto visit_items = [&](auto& pairs, Link::Role role) {
    for (auto& pair : pairs) {
      visit(pair.first, Link{key});
      visit(pair.second, Link{role, 0, pair.first});
    }
  };
  if (auto* const sequence = value.template get<Sequence>()) {
    auto& [type, items] = *sequence;
    visit_elements(items);
  } else if (auto* const dict = value.template get<Dict>()) {
    auto& [items, own_metadata, own_unlisted] = *dict;
    visit_items(items, item);
    visit_one(own_metadata, metadata);
    visit_one(own_unlisted, unlisted);
  } else if (auto* const object = value.template get<Object>()) {
    auto& [class_name, arguments, keywords, own_state, elements, items, own_unlisted] = *object;
    visit_elements(arguments);
    visit_items(keywords, item);
    visit_one(own_state, state);
    visit_elements(elements);
    visit_items(items, item);
    visit_items(own_unlisted, unlisted);
  } else if (auto* const node = value.template get<TensorValue>()) {
    auto& [tensor, own_parts, attributes, coding] = *node;
    visit_one(own_parts, parts);
    visit_one(attributes, unlisted);
  }
}

/// A copy that refers to the same values.
Value shallow_copy(const Value& value);

}  // namespace statedict::detail
