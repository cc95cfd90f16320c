// Small tensors and checkpoints, made in memory.
#pragma once

#include <vector>

#include "model/describe.hpp"
#include "statedict/statedict.hpp"

namespace statedict::test {

/// `first`, `first` + 1, ... in row-major order.
Tensor iota(Shape shape, float first = 0, DType dtype = DType::float32);

/// A tensor of rank 1.
template <class T>
Tensor tensor_of(std::vector<T> values) {
  Tensor tensor(detail::dtype_of<T>, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<T>().begin());
  return tensor;
}

/// A checkpoint with this tree. It keeps the temporaries in it, and refers to the lvalues.
inline Checkpoint checkpoint_of(Dict tree) {
  return detail::describe(detail::hold(std::move(tree)));
}

inline std::vector<float> floats(const Tensor& tensor) { return tensor.to_vector<float>(); }

}  // namespace statedict::test
