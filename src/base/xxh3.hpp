// xxHash's XXH3-128, which shows accidents and not forgery.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace statedict::detail {

/// In xxHash's canonical order, the most significant byte first.
using Hash = std::array<std::uint8_t, 16>;

/// While it works on bytes that are in the cache, it can bring as many from `next` into it.
Hash xxh3_of(std::span<const std::byte> bytes, const void* next = nullptr);

// xxHash is compiled once for each of these, since it chooses its vectors at compile time.
Hash xxh3_with_avx2(std::span<const std::byte> bytes, const void* next);
Hash xxh3_with_avx512(std::span<const std::byte> bytes, const void* next);

}  // namespace statedict::detail
