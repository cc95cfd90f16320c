// The tensors of a tree that have no name among its entries.
#pragma once

#include <string>
#include <vector>

#include "tree/names.hpp"

namespace statedict::detail {

struct HiddenTensor {
  enum class Kind {
    part,       ///< Of a sparse or quantized tensor. It may be a number.
    attribute,  ///< Python had attached it to a tensor.
    unlisted,   ///< A module has it, and its `state_dict()` does not.
    key,        ///< Of a dict. No path reaches it, and its name is the dict's.
  };

  Kind kind;
  std::string name;  ///< The path that reaches it.
  const Value* value;
  std::size_t parent;        ///< The nearest branch above it.
  std::size_t owner_length;  ///< Of the name of the tensor or module that hides it.
};

/// All parts, and each other hidden tensor once, unless it is listed under another name. `names`
/// has all leaves and branches. Throws `ErrorKind::limit`.
std::vector<HiddenTensor> find_hidden(const Names& names, const Limits& limits);

}  // namespace statedict::detail
