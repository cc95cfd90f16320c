// Chooses the SIMD targets that the kernels are compiled for. Include it before any Highway header.
#pragma once

// Each target costs compile time. Those above AVX3 (the lower bits) add nothing that the kernels
// use, SSSE3 serves no machine of today, and vectors of unknown size can't form arrays; NEON serves
// the machines that have SVE.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif
