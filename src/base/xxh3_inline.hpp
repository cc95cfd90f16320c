// xxHash, for the instruction set that the including file has chosen.
#pragma once

#include <cstring>

#include "base/xxh3.hpp"

// How far beyond the bytes that it is hashing xxHash prefetches.
static thread_local std::ptrdiff_t xxh3_prefetch_distance;
#define XXH_PREFETCH_DIST xxh3_prefetch_distance
#include <xxhash.h>

namespace statedict::detail {

static inline Hash inlined_xxh3(std::span<const std::byte> bytes, const void* next) {
  xxh3_prefetch_distance = next == nullptr ? 512
                                           : reinterpret_cast<std::intptr_t>(next) -
                                                 reinterpret_cast<std::intptr_t>(bytes.data());
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  Hash hash;
  std::memcpy(hash.data(), canonical.digest, hash.size());
  return hash;
}

}  // namespace statedict::detail
