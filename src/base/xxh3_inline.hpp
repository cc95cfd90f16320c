// xxHash, for the instruction set that the including file has chosen.
#pragma once

#include <xxhash.h>

#include <cstring>

#include "base/xxh3.hpp"

namespace statedict::detail {

static inline Hash inlined_xxh3(std::span<const std::byte> bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  Hash hash;
  std::memcpy(hash.data(), canonical.digest, hash.size());
  return hash;
}

}  // namespace statedict::detail
