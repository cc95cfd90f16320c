// PyTorch's own quantized tensors: integers with a scale and a zero point.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct AffineParts {
  TensorPtr integers;
  TensorPtr scales = {};  ///< One for each channel, like the zero points.
  TensorPtr zero_points = {};
  std::int64_t run = 1;  ///< Elements in a row that share a channel.
  bool per_channel = false;
};

/// float32, as PyTorch's `dequantize` gives it bit for bit.
LazyTensor dequantize_affine(const AffineParts& parts);

}  // namespace statedict::detail
