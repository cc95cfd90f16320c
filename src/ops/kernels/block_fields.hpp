// Reads the small fields of GGUF's blocks, which lie at any alignment.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

namespace statedict::detail {

template <class T>
T field_at(const void* bytes) {
  T field{};
  std::memcpy(&field, bytes, sizeof field);
  return field;
}

inline float half_value(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7fff;
  const std::uint32_t rebias = magnitude >= 0x7c00 ? 0x7000'0000 : 0x3800'0000;
  const float size = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                       : std::bit_cast<float>((magnitude << 13) + rebias);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(size) | (bits & 0x8000) << 16);
}

inline float half_at(const void* bytes) { return half_value(field_at<std::uint16_t>(bytes)); }

/// The low nibble of a byte comes first.
inline int nibble_at(const std::uint8_t* bytes, int index) {
  return bytes[index / 2] >> (index % 2 * 4) & 15;
}

inline float real(int number) { return static_cast<float>(number); }
inline float odd(std::uint32_t number) { return static_cast<float>(2 * number + 1); }

/// Seven signs, and an eighth that makes their number even.
inline std::uint32_t with_parity(std::uint32_t signs) {
  signs &= 0x7f;
  return signs | (std::popcount(signs) & 1U) << 7;
}

/// The bytes of two entries of four values, one after the other.
inline std::uint64_t two_entries(const std::vector<std::int8_t>& book, int first, int second) {
  return field_at<std::uint32_t>(&book[4 * first]) |
         std::uint64_t{field_at<std::uint32_t>(&book[4 * second])} << 32;
}

/// What the sixteen values of a nibble stand for.
using Levels = std::array<std::int8_t, 16>;
inline constexpr Levels kDoubledFloat4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
inline constexpr Levels kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace statedict::detail
