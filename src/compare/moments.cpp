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

// Each loop takes two vectors at a time, so that their chains of operations overlap.
Moments vector_moments(const float* values, std::size_t count) {
  const hn::ScalableTag<float> floats;
  auto low = hn::Set(floats, values[0]), high = low;
  std::size_t i = 0;
  for (const std::size_t step = hn::Lanes(floats); i + 2 * step <= count; i += 2 * step) {
    const auto first = hn::LoadU(floats, values + i);
    const auto second = hn::LoadU(floats, values + i + step);
    low = hn::Min(low, hn::Min(first, second));
    high = hn::Max(high, hn::Max(first, second));
  }
  Moments result{hn::GetLane(hn::MinOfLanes(floats, low)),
                 hn::GetLane(hn::MaxOfLanes(floats, high)), 0, 0, 0};
  for (; i < count; ++i) {
    result.min = std::min<double>(result.min, values[i]);
    result.max = std::max<double>(result.max, values[i]);
  }
  result.pivot = std::min(std::max(0.0, result.min), result.max);

  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> halves;
  const auto pivot = hn::Set(doubles, result.pivot);
  auto sum = hn::Zero(doubles), squares = sum, later_sum = sum, later_squares = sum;
  i = 0;
  for (const std::size_t step = hn::Lanes(doubles); i + 2 * step <= count; i += 2 * step) {
    const auto first = hn::Sub(hn::PromoteTo(doubles, hn::LoadU(halves, values + i)), pivot);
    const auto second =
        hn::Sub(hn::PromoteTo(doubles, hn::LoadU(halves, values + i + step)), pivot);
    sum = hn::Add(sum, first);
    squares = hn::MulAdd(first, first, squares);
    later_sum = hn::Add(later_sum, second);
    later_squares = hn::MulAdd(second, second, later_squares);
  }
  result.sum = hn::GetLane(hn::SumOfLanes(doubles, hn::Add(sum, later_sum)));
  result.squares = hn::GetLane(hn::SumOfLanes(doubles, hn::Add(squares, later_squares)));
  for (; i < count; ++i) {
    const double distance = values[i] - result.pivot;
    result.sum += distance;
    result.squares += distance * distance;
  }
  return result;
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
