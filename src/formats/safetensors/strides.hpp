// The strides that a safetensors file's tensors had in PyTorch. Their bytes are row-major all the
// same. docs/stored-formats.md specifies this stored format.
#pragma once

#include <span>
#include <string>

#include "statedict/checkpoint.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// The text for `kStridesKey`. Empty if all the tensors are row-major.
std::string encode_strides(std::span<const Entry> entries);

/// Takes the key out of the tree's metadata, and gives the tensors of `flat` their strides. Those
/// that do not fit are ignored: another tool has changed the tensor and copied the metadata.
void restore_strides(Dict& flat, Tree& tree);

}  // namespace statedict::detail
