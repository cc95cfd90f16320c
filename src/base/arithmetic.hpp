// Integer arithmetic that compilers spell differently. MSVC gets the plain forms.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>

namespace statedict::detail {

namespace plain {

template <std::integral T>
std::optional<T> checked_add(T a, T b) {
  using Range = std::numeric_limits<T>;
  if (b > 0 ? a > Range::max() - b : a < Range::min() - b) return std::nullopt;
  return a + b;
}

template <std::integral T>
std::optional<T> checked_multiply(T a, T b) {
  using Range = std::numeric_limits<T>;
  if (a == 0 || b == 0) return 0;
  const bool fits = a > 0 ? (b > 0 ? a <= Range::max() / b : b >= Range::min() / a)
                          : (b > 0 ? a >= Range::min() / b : a >= Range::max() / b);
  return fits ? std::optional<T>(a * b) : std::nullopt;
}

/// `modulus` is below 2^63.
inline std::uint64_t multiply_modulo(std::uint64_t a, std::uint64_t b, std::uint64_t modulus) {
  std::uint64_t product = 0;
  for (a %= modulus; b != 0; b >>= 1, a = 2 * a % modulus) {
    if ((b & 1) != 0) product = (product + a) % modulus;
  }
  return product;
}

}  // namespace plain

#ifdef __GNUC__

template <class T>
std::optional<T> checked_add(T a, T b) {
  T sum{};
  return __builtin_add_overflow(a, b, &sum) ? std::nullopt : std::optional<T>(sum);
}

template <class T>
std::optional<T> checked_multiply(T a, T b) {
  T product{};
  return __builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional<T>(product);
}

#else
using plain::checked_add;
using plain::checked_multiply;
#endif

#if defined(__GNUC__) && defined(__SIZEOF_INT128__)
inline std::uint64_t multiply_modulo(std::uint64_t a, std::uint64_t b, std::uint64_t modulus) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<std::uint64_t>(Wide{a} * b % modulus);
}
#else
using plain::multiply_modulo;
#endif

/// Compilers make one instruction of it.
constexpr std::uint64_t reversed_bytes(std::uint64_t word) {
  word = (word & 0x00ff00ff00ff00ff) << 8 | (word >> 8 & 0x00ff00ff00ff00ff);
  word = (word & 0x0000ffff0000ffff) << 16 | (word >> 16 & 0x0000ffff0000ffff);
  return word << 32 | word >> 32;
}

}  // namespace statedict::detail
