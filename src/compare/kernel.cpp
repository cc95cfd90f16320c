#include "compare/kernel.hpp"

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compare/kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

BlockErrors errors_of(const double* actual, const double* expected, std::size_t count,
                      const Bounds& bounds) {
  const hn::CappedTag<double, kCompareLanes> tag;
  const auto zero = hn::Zero(tag);
  const auto rtol = hn::Set(tag, bounds.rtol);
  const auto atol = hn::Set(tag, bounds.atol);
  auto absolute = zero, relative = zero, d = zero, dd = zero, e = zero, ee = zero, de = zero;
  std::uint64_t mismatches = 0;
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto wanted = hn::LoadU(tag, expected + i);
    const auto difference = hn::Sub(hn::LoadU(tag, actual + i), wanted);
    const auto error = hn::Abs(difference);
    const auto size = hn::Abs(wanted);
    mismatches += hn::CountTrue(tag, hn::Gt(error, hn::Add(atol, hn::Mul(rtol, size))));
    absolute = hn::Max(absolute, error);
    relative = hn::Max(relative, hn::IfThenZeroElse(hn::Eq(error, zero), hn::Div(error, size)));
    d = hn::Add(d, difference);
    dd = hn::MulAdd(difference, difference, dd);
    e = hn::Add(e, wanted);
    ee = hn::MulAdd(wanted, wanted, ee);
    de = hn::MulAdd(difference, wanted, de);
  }
  return {mismatches,
          hn::GetLane(hn::MaxOfLanes(tag, absolute)),
          hn::GetLane(hn::MaxOfLanes(tag, relative)),
          {hn::GetLane(hn::SumOfLanes(tag, d)), hn::GetLane(hn::SumOfLanes(tag, dd)),
           hn::GetLane(hn::SumOfLanes(tag, e)), hn::GetLane(hn::SumOfLanes(tag, ee)),
           hn::GetLane(hn::SumOfLanes(tag, de))}};
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(errors_of);

BlockErrors block_errors(const double* actual, const double* expected, std::size_t count,
                         const Bounds& bounds) {
  return HWY_DYNAMIC_DISPATCH(errors_of)(actual, expected, count, bounds);
}

}  // namespace statedict::detail
#endif
