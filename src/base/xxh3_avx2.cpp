#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include <hwy/base.h>

#if HWY_ARCH_X86_64
#include <immintrin.h>

#include <cstring>

#include "base/xxh3.hpp"

HWY_PUSH_ATTRIBUTES("avx2")
#include "base/xxh3_inline.hpp"
HWY_POP_ATTRIBUTES

statedict::detail::Hash statedict::detail::xxh3_with_avx2(std::span<const std::byte> bytes,
                                                          const void* next) {
  return inlined_xxh3(bytes, next);
}
#endif
