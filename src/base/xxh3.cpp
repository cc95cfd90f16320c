#define XXH_INLINE_ALL
#include <hwy/targets.h>

#include "base/xxh3_inline.hpp"

namespace statedict::detail {

Hash xxh3_of(std::span<const std::byte> bytes, const void* next) {
#if HWY_ARCH_X86_64
  static const std::int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX3) != 0) return xxh3_with_avx512(bytes, next);
  if ((targets & HWY_AVX2) != 0) return xxh3_with_avx2(bytes, next);
#endif
  return inlined_xxh3(bytes, next);
}

}  // namespace statedict::detail
