// The inner loop of a comparison, vectorized for the CPU that runs it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace statedict::detail {

/// A `Tolerance` with nothing unset.
struct Bounds {
  double rtol = 0;
  double atol = 0;
  bool equal_nan = false;
  double norm =
      -1;  ///< Unless it is negative, it decides, and the others only serve the diagnosis.
  bool atol_may_shrink = false;  ///< It is a default, which is too wide for small values.
};

/// Sums over elements, where `d` is actual minus expected and `e` is expected.
struct Sums {
  double d = 0;
  double dd = 0;
  double e = 0;
  double ee = 0;
  double de = 0;

  Sums& operator+=(const Sums& other) {
    d += other.d;
    dd += other.dd;
    e += other.e;
    ee += other.ee;
    de += other.de;
    return *this;
  }
};

struct BlockErrors {
  std::uint64_t mismatches = 0;
  double absolute = 0;  ///< The largest.
  double relative = 0;  ///< The largest.
  Sums sums = {};
};

inline constexpr std::size_t kCompareLanes = 16;

/// `count` is a multiple of `kCompareLanes`. The result holds only if `sums.dd` and `sums.ee` are
/// finite, which they are not if any element isn't.
BlockErrors block_errors(const double* actual, const double* expected, std::size_t count,
                         const Bounds& bounds);
/// The same result for the same values, in less time. Its `relative` is at least the known one.
BlockErrors block_errors(const float* actual, const float* expected, std::size_t count,
                         const Bounds& bounds, double known_relative);
/// For values of half precision, in a third of the time, if none is a mismatch or passes the known
/// relative error. Else false. The peaks are exact, and the sums as good as float32.
bool quiet_errors(const float* actual, const float* expected, std::size_t count,
                  const Bounds& bounds, double known_relative, BlockErrors& result);
/// `block_errors` of values against themselves.
BlockErrors no_errors(const float* values, std::size_t count);

}  // namespace statedict::detail
