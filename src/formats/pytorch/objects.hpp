// Lowers the objects of a pickle other than dense tensors. See `LowerObject`.
#pragma once

#include <optional>
#include <span>

#include "formats/pytorch/lowering.hpp"

namespace statedict::detail {

/// NumPy's arrays as tensors or lists, its scalars as numbers or text, and a dtype as its
/// descriptor.
std::optional<Value> lower_numpy(const Object& object, Lowering& lowering);
/// A sparse tensor of any layout as a dense one, and a layout as its name.
std::optional<Value> lower_sparse(const Object& object, Lowering& lowering);
/// A quantized tensor as float32.
std::optional<Value> lower_quantized(const Object& object, Lowering& lowering);
/// The calls with which TorchScript tags a container's type, as the container.
std::optional<Value> lower_type_tag(const Object& object, Lowering& lowering);
/// A storage as `pickle.dump` writes it: a whole file of the legacy format, within bytes.
std::optional<Value> lower_embedded_storage(const Object& object, Lowering& lowering);

/// Gives each `nn.Module` among `objects` the tensors of its `state_dict()`, under the same names.
/// Attributes that hold other tensors become unlisted. All else has been lowered already.
void lower_modules(std::span<Value* const> objects, Tree& tree);

}  // namespace statedict::detail
