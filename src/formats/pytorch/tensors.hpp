// Lowers the calls that PyTorch pickles dense tensors as. See `LowerObject`.
#pragma once

#include <optional>

#include "formats/pytorch/lowering.hpp"

namespace statedict::detail {

/// Plain tensors, parameters and subclasses, and those that have no values in the file.
std::optional<Value> lower_tensor(const Object& object, Lowering& lowering);
/// Any other way to rebuild a tensor, as an unreadable one.
std::optional<Value> lower_unknown_tensor(const Object& object, Lowering& lowering);

/// The unreadable tensor for a call whose arguments make no sense.
Value malformed(const Object& call, Lowering& lowering);
/// Before PyTorch 0.4, an empty tensor had no storage and only a class, such as `torch.LongTensor`.
LazyTensor empty_tensor_of(std::string_view class_name);
/// Null unless `value` is a readable tensor that is not computed from others. A file could chain
/// those to any depth, and reading them recurses.
TensorPtr stored_tensor(const Value& value);
/// A number as a tensor of rank 0.
const Value* number_tensor(const Value& number, DType dtype, Tree& tree);

/// A tuple of integers, of a length that a shape could have.
std::optional<Dims> as_shape(const Value& value);
/// A reference such as `torch.float32`.
std::optional<DType> as_dtype(const Value& value);

}  // namespace statedict::detail
