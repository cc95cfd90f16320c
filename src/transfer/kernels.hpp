// The inner loops of transfer, vectorized for the CPU that runs them. They work on one thread and
// on pieces that fit the cache. Pointers need no alignment, and input and output never overlap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// What a conversion lost, beyond rounding.
struct Losses {
  /// Finite values beyond a floating type's range, which became infinite or NaN, or saturated.
  std::uint64_t overflowed = 0;
  /// Values that an integer type or bool does not hold exactly. What is written for them is
  /// unspecified.
  std::uint64_t inexact = 0;
  /// Values that were not zero, and became zero in a floating type.
  std::uint64_t underflowed = 0;

  bool operator==(const Losses&) const = default;
  Losses& operator+=(const Losses& other) {
    overflowed += other.overflowed;
    inexact += other.inexact;
    underflowed += other.underflowed;
    return *this;
  }
};

/// Converts `count` elements, bit for bit as PyTorch's `Tensor.to` does (NaN as a class). The types
/// satisfy `is_convertible`. Any bool byte but 0 is read as true, and true is written as 1.
Losses convert(const void* in, DType from, void* out, DType to, std::size_t count);

/// Turns `count` stored elements into their values, in place.
void decode(void* data, DType dtype, Encoding encoding, std::size_t count);

/// A `memcpy` that does not first read the destination into the cache, which takes a third of the
/// time of a large copy.
void copy_past_cache(const std::byte* in, std::byte* out, std::size_t bytes);

/// Sets out[c * out_stride + r] = in[r * in_stride + c] for each r < rows and c < columns. Strides
/// count elements, which have 1, 2, 4, 8 or 16 bytes.
void transpose_block(const void* in, std::size_t in_stride, void* out, std::size_t out_stride,
                     std::size_t rows, std::size_t columns, std::size_t element_bytes);

}  // namespace statedict::detail
