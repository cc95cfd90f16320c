// Computes the dense form of a sparse tensor, as PyTorch's `to_dense` does.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct SparseTensor {
  Shape shape = {};
  TensorPtr values = {};
  /// Each value's coordinates, or with `starts` just the one along the axis that is not compressed.
  TensorPtr indices = {};
  /// Where each row's (or column's) values start. Null for the COO layout.
  TensorPtr starts = {};
  bool by_column = false;
  bool blocked = false;  ///< Each value is a matrix of neighbours.
};

/// Unreadable if the parts do not fit together. Indices are checked when it is read, and values
/// that share an index add up.
LazyTensor densify(const SparseTensor& sparse);

}  // namespace statedict::detail
