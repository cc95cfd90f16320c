// The inner loops of the quantization schemes that keep codes and scales apart, vectorized for the
// CPU that runs them. Pointers need no alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace statedict::detail {

/// Writes two codes for each byte.
void split_nibbles(const std::uint8_t* bytes, std::size_t count, bool high_first,
                   std::uint8_t* out);

void widen_codes(const std::uint8_t* codes, std::size_t count, float* out);

/// Makes each value `(value - zero) * scale + bias`, in place.
void rescale(float* values, std::size_t count, float zero, float scale, float bias);

/// The same without a bias, where value `i` takes the zero and the scale number `groups[i]`.
void rescale_by_group(float* values, std::size_t count, const std::int32_t* groups,
                      const float* zeros, const float* scales);

}  // namespace statedict::detail
