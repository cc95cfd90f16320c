// Turns pairs of values into differences: once, for allclose, compare, diff and traces.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compare/block_error.hpp"
#include "compare/tally.hpp"
#include "statedict/compare.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// The two values of one name, and what came of comparing them.
struct Pair {
  /// Either value may be null. The memory of a model's tensors must outlive the pair.
  Pair(std::string name, const Value* actual_value, const Value* expected_value);

  /// Reshapes `actual` to `expected`, if one is the other with neighbouring axes merged.
  void fit_merged_axes(bool at_equal_rank = false);
  /// Expands both to one shape, if they broadcast.
  void broadcast();

  Difference difference;
  /// Both are null unless both values are tensors or numbers.
  TensorPtr actual;
  TensorPtr expected;
  Bounds bounds;
  std::optional<BlockError> blocks;  ///< If set, it decides, and the bounds serve the diagnosis.
  Tally tally;
};

/// Takes what is unset from `defaults`. Throws `ErrorKind::invalid_argument` for a tolerance that
/// is negative or not finite.
Bounds bounds_of(const Tolerance& tolerance, const Bounds& defaults);
/// Those of `torch.testing.assert_close`.
Bounds default_bounds(DType actual, DType expected);

/// Tests a guess on two tensors of equally many elements. It stops at the first chunk that
/// contradicts it, and checks no checksum.
bool all_close(std::string_view name, TensorPtr a, TensorPtr b, const Bounds& bounds,
               unsigned threads, Adjust adjust = {});

/// Reads the tensors, all in one transfer, and fills in each tally and difference but for the
/// diagnosis. Throws for a tensor that cannot be read.
void judge(std::span<Pair> pairs, const TransferOptions& options);

}  // namespace statedict::detail
