#include "compare/moments.hpp"

#include <algorithm>

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compare/moments.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <bool kHasPivot>
Moments moments_around(double pivot, const float* values, std::size_t count) {
  const hn::ScalableTag<float> floats;
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> halves;
  const std::size_t step = hn::Lanes(doubles);
  auto low = hn::Set(floats, values[0]), high = low;
  // Four chains of additions overlap.
  const auto zero = hn::Zero(doubles);
  hn::Vec<decltype(doubles)> sums[] = {zero, zero, zero, zero},
                             squares[] = {zero, zero, zero, zero};
  std::size_t i = 0;
  for (; i + 4 * step <= count; i += 4 * step) {
    for (std::size_t at = 0; at < 4 * step; at += hn::Lanes(floats)) {
      low = hn::Min(low, hn::LoadU(floats, values + i + at));
      high = hn::Max(high, hn::LoadU(floats, values + i + at));
    }
    HWY_UNROLL(4)
    for (std::size_t chain = 0; chain < 4; ++chain) {
      auto distance = hn::PromoteTo(doubles, hn::LoadU(halves, values + i + chain * step));
      if constexpr (kHasPivot) distance = hn::Sub(distance, hn::Set(doubles, pivot));
      sums[chain] = hn::Add(sums[chain], distance);
      squares[chain] = hn::MulAdd(distance, distance, squares[chain]);
    }
  }
  const auto total = [&](const auto& chains) HWY_ATTR {
    const auto all = hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3]));
    return hn::GetLane(hn::SumOfLanes(doubles, all));
  };
  Moments result{hn::GetLane(hn::MinOfLanes(floats, low)),
                 hn::GetLane(hn::MaxOfLanes(floats, high)), pivot, total(sums), total(squares)};
  for (; i < count; ++i) {
    const double distance = values[i] - pivot;
    result.min = std::min<double>(result.min, values[i]);
    result.max = std::max<double>(result.max, values[i]);
    result.sum += distance;
    result.squares += distance * distance;
  }
  return result;
}

// Weights mostly lie on both sides of zero, and then one pass is enough.
Moments vector_moments(const float* values, std::size_t count) {
  const Moments around_zero = moments_around<false>(0, values, count);
  const double pivot = std::min(std::max(0.0, around_zero.min), around_zero.max);
  return pivot == 0 ? around_zero : moments_around<true>(pivot, values, count);
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(vector_moments);

Moments moments_of(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(vector_moments)(values.data(), values.size());
}

}  // namespace statedict::detail
#endif
