// Judges quantized weights row by row, since two swapped rows vanish in the norm of a whole tensor.
#pragma once

#include <optional>

#include "compare/kernel.hpp"
#include "tensor/blocks.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct BlockError {
  const BlockType* type;
  bool is_actual;    ///< Which side has the blocks.
  bool is_weighted;  ///< Whether an importance matrix chose them.

  /// Nullopt unless that side has blocks, and the other floats of its shape.
  static std::optional<BlockError> of(const LazyTensor& actual, const LazyTensor& expected,
                                      bool is_actual, bool is_weighted);

  /// The elements of the chunks that lie in rows with more error than the type should have.
  [[nodiscard]] std::uint64_t count_misfits(const LazyTensor& actual, const Chunk& actual_chunk,
                                            const LazyTensor& expected,
                                            const Chunk& expected_chunk) const;

  /// Whether the whole tensor is larger or smaller than rounding would make it.
  [[nodiscard]] bool is_scaled(const Sums& sums, std::int64_t count) const;

  /// The distance between two levels, over the largest magnitude near them.
  [[nodiscard]] double step() const;
  [[nodiscard]] double least_error() const;
};

}  // namespace statedict::detail
