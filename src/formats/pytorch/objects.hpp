// Lowers the objects of a pickle other than dense tensors. See `LowerObject`.
#pragma once

#include <optional>
#include <span>

#include "formats/numpy/array.hpp"
#include "formats/pytorch/lowering.hpp"

namespace statedict::detail {

/// The arrays of NumPy, JAX and dill as tensors or lists, NumPy's scalars as numbers or text, and a
/// dtype as its descriptor.
std::optional<Value> lower_numpy(const Object& object, Lowering& lowering);
/// What a `numpy.dtype` says before it is lowered. Nullopt if it has more than a kind and a size.
std::optional<NumpyType> pickled_numpy_type(const Object& dtype);
/// One array, given its lowered dtype. Nullopt if it is to stay an object.
std::optional<Value> lower_array(const Value& dtype, const Value& extents, bool fortran_order,
                                 const Value& data, Lowering& lowering);
/// Whether an object that was not lowered is an array all the same.
bool is_numpy_array(const Object& object);
/// A sparse tensor of any layout as a dense one.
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
