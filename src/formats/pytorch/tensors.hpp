// Lowers the calls that PyTorch pickles dense tensors as. See `LowerObject`.
#pragma once

#include <optional>

#include "formats/pytorch/lowering.hpp"

namespace statedict::detail {

/// Plain tensors, parameters and subclasses, and those that have no values in the file.
std::optional<Value> lower_tensor(const Object& object, Lowering& lowering);
/// `torch.Size` as a tuple, and `torch.device` as text such as "cuda:0".
std::optional<Value> lower_tensor_property(const Object& object, Lowering& lowering);
/// Any other way to rebuild a tensor, as an unreadable one.
std::optional<Value> lower_unknown_tensor(const Object& object, Lowering& lowering);

/// A tuple of integers, of a length that a shape could have.
std::optional<Shape> as_shape(const Value& value);
/// A reference such as `torch.float32`.
std::optional<DType> as_dtype(const Value& value);

}  // namespace statedict::detail
