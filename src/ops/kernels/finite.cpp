#include "ops/kernels/finite.hpp"

#include <cstring>

namespace statedict::detail {

// It adds one to each exponent in a word. Only an exponent of all ones carries into the sign's bit.
bool are_all_finite(std::span<const std::byte> values, DType dtype) {
  const std::uint64_t exponents = dtype == DType::float16    ? 0x7c007c007c007c00
                                  : dtype == DType::bfloat16 ? 0x7f807f807f807f80
                                  : dtype == DType::float32  ? 0x7f8000007f800000
                                                             : 0x7ff0000000000000;
  const std::uint64_t ones = exponents & ~(exponents << 1);
  constexpr std::size_t kWords = 8;  // A block of fixed size is vectorized at any level.
  constexpr std::size_t kBlockBytes = kWords * sizeof(std::uint64_t);
  std::uint64_t sums[kWords] = {};
  const auto add = [&](const std::byte* block) {
    for (std::size_t i = 0; i < kWords; ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, block + i * sizeof word, sizeof word);
      sums[i] |= (word & exponents) + ones;
    }
  };
  for (; values.size() >= kBlockBytes; values = values.subspan(kBlockBytes)) add(values.data());
  std::byte rest[kBlockBytes] = {};
  if (!values.empty()) std::memcpy(rest, values.data(), values.size());
  add(rest);
  std::uint64_t all = 0;
  for (const std::uint64_t sum : sums) all |= sum;
  return (all & ~exponents) == 0;
}

}  // namespace statedict::detail
