#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX512
#include <hwy/base.h>

#if HWY_ARCH_X86_64
#if HWY_COMPILER_GCC_ACTUAL
// GCC 12 warns of the lanes that its own intrinsics leave undefined.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#include <cstring>

#include "base/xxh3.hpp"

HWY_PUSH_ATTRIBUTES("avx2,avx512f")
#include "base/xxh3_inline.hpp"
HWY_POP_ATTRIBUTES

statedict::detail::Hash statedict::detail::xxh3_with_avx512(std::span<const std::byte> bytes,
                                                            const void* next) {
  return inlined_xxh3(bytes, next);
}
#endif
