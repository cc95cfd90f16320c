// A CRC is the remainder of a polynomial, so a piece of the message may be multiplied by x^n modulo
// the CRC's polynomial and added to the piece n bits later. That folds any length into one block.
#include "base/crc32_wide.hpp"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#include <libdeflate.h>

namespace statedict::detail {
namespace {

// NOLINTBEGIN(portability-simd-intrinsics): Highway 1.0 splits these products in two under AVX2.

// Four vectors hide the latency of a product.
constexpr std::size_t kFoldedVectors = 4;
constexpr std::size_t kFoldedBytes = kFoldedVectors * sizeof(__m256i);

// x^power modulo the polynomial, with its bits reversed as the message's are. A product of reversed
// numbers comes out one bit short, which the shift makes up for.
constexpr long long fold_factor(std::size_t power) {
  std::uint32_t remainder = 1U << 31;
  for (; power > 0; --power) remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0xedb88320 : 0);
  return static_cast<long long>(remainder) << 1;
}

[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t fold_blocks(const std::byte* bytes,
                                                             std::size_t blocks,
                                                             std::uint32_t crc) {
  constexpr long long kEarlierHalf = fold_factor(8 * kFoldedBytes + 32);
  constexpr long long kLaterHalf = fold_factor(8 * kFoldedBytes - 32);
  const __m256i factors = _mm256_set_epi64x(kLaterHalf, kEarlierHalf, kLaterHalf, kEarlierHalf);
  const auto* next = reinterpret_cast<const __m256i*>(bytes);
  __m256i folded[kFoldedVectors];
  for (__m256i& vector : folded) vector = _mm256_loadu_si256(next++);
  folded[0] = _mm256_xor_si256(folded[0], _mm256_set_epi64x(0, 0, 0, ~crc));
  for (; blocks > 1; --blocks) {
#pragma GCC unroll 4
    for (__m256i& vector : folded) {
      const __m256i moved = _mm256_xor_si256(_mm256_clmulepi64_epi128(vector, factors, 0x00),
                                             _mm256_clmulepi64_epi128(vector, factors, 0x11));
      vector = _mm256_xor_si256(moved, _mm256_loadu_si256(next++));
    }
  }
  // The starting value is in the block already.
  return libdeflate_crc32(~0U, folded, sizeof folded);
}

// The same with vectors of twice the width. `blocks` counts those of twice the size.
[[gnu::target("avx512f,vpclmulqdq")]] std::uint32_t fold_double_blocks(const std::byte* bytes,
                                                                       std::size_t blocks,
                                                                       std::uint32_t crc) {
  constexpr long long kEarlierHalf = fold_factor(16 * kFoldedBytes + 32);
  constexpr long long kLaterHalf = fold_factor(16 * kFoldedBytes - 32);
  constexpr int kXorOfThree = 0x96;
  const __m512i factors = _mm512_set4_epi64(kLaterHalf, kEarlierHalf, kLaterHalf, kEarlierHalf);
  const auto* next = reinterpret_cast<const __m512i*>(bytes);
  __m512i folded[kFoldedVectors];
  for (__m512i& vector : folded) vector = _mm512_loadu_si512(next++);
  folded[0] = _mm512_xor_si512(folded[0], _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, ~crc));
  for (; blocks > 1; --blocks) {
#pragma GCC unroll 4
    for (__m512i& vector : folded) {
      vector = _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(vector, factors, 0x00),
                                         _mm512_clmulepi64_epi128(vector, factors, 0x11),
                                         _mm512_loadu_si512(next++), kXorOfThree);
    }
  }
  return libdeflate_crc32(~0U, folded, sizeof folded);
}

// NOLINTEND(portability-simd-intrinsics)

}  // namespace

std::uint32_t take_wide_crc32(std::span<const std::byte>& bytes, std::uint32_t crc) {
  std::size_t blocks = bytes.size() / kFoldedBytes;
  if (blocks < 4 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("vpclmulqdq"))
    return crc;
  const bool doubles = blocks >= 16 && __builtin_cpu_supports("avx512f");
  if (doubles) blocks -= blocks % 2;
  crc = doubles ? fold_double_blocks(bytes.data(), blocks / 2, crc)
                : fold_blocks(bytes.data(), blocks, crc);
  bytes = bytes.subspan(blocks * kFoldedBytes);
  return crc;
}

}  // namespace statedict::detail

#else

std::uint32_t statedict::detail::take_wide_crc32(std::span<const std::byte>& /*bytes*/,
                                                 std::uint32_t crc) {
  return crc;
}

#endif
