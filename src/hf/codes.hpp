// Tells the codes and scales of quantized weights from weights, by their dtypes and names.
#pragma once

#include "items/items.hpp"

namespace statedict::detail {

/// Whether its dtype is one that a scheme packs codes into.
bool may_be_codes(const LazyTensor& tensor);

/// What the schemes call the one scale of these codes.
std::vector<std::string> scale_names(std::string_view codes);
/// Whether its blocks are of a type that llama.cpp multiplies by a tensor beside them.
bool has_second_scale(const LazyTensor& tensor);

/// Gives their roles to the codes that have a scale beside them, and to those scales. Returns
/// whether any item has a role now.
bool mark_codes(Items& items);

/// Throws `ErrorKind::mismatch` for codes or a scale.
void expect_values(const Item& item);

/// Whether it cannot be a weight as it is, or only makes sense beside one that cannot.
bool is_named_as_part(const Item& item);
/// Whether it has a weight's name, and the dtype of codes.
bool is_narrow_weight(const Item& item);

}  // namespace statedict::detail
