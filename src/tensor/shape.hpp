// Checked arithmetic on sizes, shapes and strides. Anything from a file goes through it once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "base/arithmetic.hpp"
#include "base/small_vector.hpp"
#include "statedict/tensor.hpp"

namespace statedict::detail {

/// A tensor of higher rank is listed but cannot be read.
inline constexpr std::size_t kMaxRank = 64;

/// The widest element has 16 bytes.
inline constexpr std::int64_t kMaxElements = std::numeric_limits<std::int64_t>::max() / 16;

using Extents = std::span<const std::int64_t>;
/// A shape or strides that allocate nothing, up to the rank of a convolution's weight.
using Dims = SmallVector<std::int64_t, 4>;

/// Whether [offset, offset + length) lies within `size`.
constexpr bool fits_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  return offset <= size && length <= size - offset;
}

/// The number of elements of a shape that has passed `checked_numel`.
inline std::int64_t numel(Extents shape) {
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) product *= extent;
  return product;
}

// These two give -1 for nullopt. GCC returns an optional through memory, in a way that stalls the
// CPU for longer than the arithmetic takes.
std::int64_t numel_or_negative(Extents shape);
std::int64_t span_or_negative(Extents shape, Extents strides);

/// The number of elements. Nullopt if an extent is negative, or if the extents that aren't zero
/// would overflow as bytes of the widest dtype; a shape that passes is safe in plain arithmetic.
inline std::optional<std::int64_t> checked_numel(Extents shape) {
  const std::int64_t count = numel_or_negative(shape);
  return count < 0 ? std::nullopt : std::optional(count);
}

/// Elements from the first to the last that a view touches, both included. Nullopt for negative
/// strides, a different rank or overflow.
inline std::optional<std::int64_t> checked_span(Extents shape, Extents strides) {
  const std::int64_t span = span_or_negative(shape, strides);
  return span < 0 ? std::nullopt : std::optional(span);
}

Dims row_major_strides(Extents shape);
/// The axes by falling stride.
Shape memory_order(Extents strides);

/// Strides of axes of extent 1 don't count, and an empty tensor is row-major.
bool is_row_major(Extents shape, Extents strides);
/// Whether they are `row_major_strides`, on axes of one element too.
bool has_usual_strides(Extents shape, Extents strides);

/// Whether the elements fill their span, each once, in whatever order of the axes.
bool is_dense(Extents shape, Extents strides);
/// Whether the two differ only in axes of extent 1.
bool are_same_layout(Extents shape, Extents a, Extents b);

/// Checks a caller's shape and strides, and returns the strides, row-major if there are none.
/// Throws `ErrorKind::invalid_argument`.
Dims validated_strides(Extents shape, Extents strides);

}  // namespace statedict::detail
