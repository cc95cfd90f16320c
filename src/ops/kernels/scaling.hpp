// The inner loops of the quantization schemes that keep codes and scales apart, vectorized for the
// CPU that runs them. Pointers need no alignment.
#pragma once

#include <cstddef>
#include <cstdint>

namespace statedict::detail {

/// Writes two codes for each byte.
void split_nibbles(const std::uint8_t* bytes, std::size_t count, bool high_first,
                   std::uint8_t* out);

/// Writes `(code - zero) * scale + bias`. Null `codes` stand for the values that `out` has.
void rescale(const std::uint8_t* codes, float* out, std::size_t count, float zero, float scale,
             float bias);

/// The same without a bias, where value `i` takes the zero and the scale number `groups[i]`.
void rescale_by_group(const std::uint8_t* codes, float* out, std::size_t count,
                      const std::int32_t* groups, const float* zeros, const float* scales);

/// The same for codes below `kSmallCodes`, and twice as fast. `table` is room for that many values
/// for each of the `group_count` groups.
inline constexpr std::size_t kSmallCodes = 16;
void rescale_small_codes(const std::uint8_t* codes, float* out, std::size_t count,
                         const std::int32_t* groups, const float* zeros, const float* scales,
                         std::size_t group_count, float* table);

}  // namespace statedict::detail
