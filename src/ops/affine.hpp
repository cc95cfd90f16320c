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

/// The values of 2 or 4 `bits` that `bytes` hold, one to a byte. The lowest bits come first.
LazyTensor unpack_bits(TensorPtr bytes, unsigned bits, Dims shape);

}  // namespace statedict::detail
