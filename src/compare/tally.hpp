// Measures how far the elements of two tensors are apart, chunk by chunk.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "compare/kernel.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct Tally {
  /// The first of the largest errors.
  struct Peak {
    double error = 0;
    std::int64_t index = 0;  ///< Row-major.
    std::array<std::byte, 16> actual = {};
    std::array<std::byte, 16> expected = {};
  };

  std::uint64_t mismatches = 0;
  std::uint64_t nan = 0;       ///< Mismatches with NaN on either side.
  std::uint64_t infinite = 0;  ///< Other mismatches with an infinity.
  std::uint64_t finite = 0;    ///< Pairs in `sums`.
  Peak absolute;
  Peak relative;
  /// Over the finite pairs, but for those of a mask. For complex numbers only `dd` and `ee` count.
  Sums sums;

  /// Adds the tally of elements that come later.
  Tally& operator+=(const Tally& later);
};

/// Changes real elements before they are compared, to test a guess at how they differ.
using Adjust = std::function<void(double& actual, double& expected)>;

/// How two tensors' chunks are judged. Opaque bits are only equal or not, and need equal dtypes.
struct Measure {
  DType actual;
  DType expected;
  Bounds bounds;
  Adjust adjust = {};

  /// Any thread may call it.
  [[nodiscard]] Tally operator()(const Chunk& actual_chunk, const Chunk& expected_chunk) const;
};

/// One element, with all the digits that tell it from its neighbours.
std::string element_text(const std::byte* element, DType dtype);

}  // namespace statedict::detail
