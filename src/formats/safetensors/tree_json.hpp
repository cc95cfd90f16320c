// Keeps the nesting and the plain values of a checkpoint in safetensors' metadata, since the format
// itself has only flat names. docs/stored-formats.md specifies this stored format.
#pragma once

#include <string>

#include "tree/value.hpp"

namespace statedict::detail {

/// JSON for a tree without objects or cycles. Empty if it is only a dict from text to plain
/// tensors. Throws `ErrorKind::limit` if no header could hold it.
std::string encode_tree(const Value& root);

/// If the tree's metadata has such JSON and it fits the tensors of `flat` exactly, takes it out and
/// returns the root that it describes. Otherwise another tool has changed the file: returns `flat`.
const Value* restore_tree(const Value* flat, Tree& tree);

}  // namespace statedict::detail
