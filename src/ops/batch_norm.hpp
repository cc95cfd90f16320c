// A layer and the batch norm after it, as one layer.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct NormedLayer {
  TensorPtr weight;
  TensorPtr mean;
  TensorPtr variance;
  /// Each of these may be null.
  TensorPtr bias;
  TensorPtr gain;
  TensorPtr shift;
};

/// The new weight and bias. Throws `ErrorKind::mismatch` if the tensors do not fit together.
std::vector<LazyTensor> folded_batch_norm(const NormedLayer& layer, double eps, bool transposed);

}  // namespace statedict::detail
