// Matrices whose values are `(code - zero) * scale + bias` in float32, with a scale for each block
// of rows and columns. Every scheme of Hugging Face's is this, once its codes are unpacked.
#pragma once

#include <optional>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct ScaledParts {
  LazyTensor codes;   ///< [..., rows, columns], of any real dtype.
  LazyTensor scales;  ///< [..., blocks of rows, blocks of columns]. The last blocks may be partial.
  std::int64_t block_rows = 1;
  std::int64_t block_columns = 1;
  std::optional<LazyTensor> zeros = {};   ///< Shaped like the scales.
  std::optional<LazyTensor> biases = {};  ///< Likewise.
  /// For each column, the block that it takes its scale from, in place of `block_columns`.
  std::optional<LazyTensor> groups = {};
  float zero = 0;                ///< Added to each of `zeros`.
  bool has_small_codes = false;  ///< They are uint8, and of four bits at most.
};

/// Throws `ErrorKind::mismatch` if the parts do not fit together. The groups are checked when it is
/// read.
LazyTensor apply_scales(const ScaledParts& parts);

/// `(codes - zeros) * scales`. The scales are one number, or have the codes' rank, with extent 1 on
/// each axis along which they stay the same. The zeros are shaped like them.
LazyTensor apply_broadcast_scales(const LazyTensor& codes, const LazyTensor& scales,
                                  const std::optional<LazyTensor>& zeros = {});

/// One divided by each value, in float32.
LazyTensor reciprocal(const LazyTensor& values);

/// Each value divided by, multiplied by or added to the one number in `operand`, in float32.
enum class Operation { divide, multiply, add };
LazyTensor with_number(const LazyTensor& values, Operation operation, const LazyTensor& operand);

}  // namespace statedict::detail
