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

using CompareTag = hn::CappedTag<double, kCompareLanes / 2>;

HWY_INLINE auto load_doubles(const double* values) { return hn::LoadU(CompareTag(), values); }
HWY_INLINE auto load_doubles(const float* values) {
  return hn::PromoteTo(CompareTag(), hn::LoadU(hn::Rebind<float, CompareTag>(), values));
}

template <class T>
BlockErrors errors_of(const T* actual, const T* expected, std::size_t count, const Bounds& bounds) {
  const CompareTag tag;
  const auto zero = hn::Zero(tag);
  const auto rtol = hn::Set(tag, bounds.rtol);
  const auto atol = hn::Set(tag, bounds.atol);
  auto absolute = zero, relative = zero, d = zero, dd = zero, e = zero, ee = zero, de = zero;
  std::uint64_t mismatches = 0;
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto wanted = load_doubles(expected + i);
    const auto difference = hn::Sub(load_doubles(actual + i), wanted);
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

BlockErrors errors_of_doubles(const double* actual, const double* expected, std::size_t count,
                              const Bounds& bounds) {
  return errors_of(actual, expected, count, bounds);
}

BlockErrors errors_of_floats(const float* actual, const float* expected, std::size_t count,
                             const Bounds& bounds) {
  return errors_of(actual, expected, count, bounds);
}

BlockErrors sums_of(const float* values, std::size_t count) {
  const CompareTag tag;
  // Two chains of additions overlap.
  auto e = hn::Zero(tag), ee = e, later_e = e, later_ee = e;
  const std::size_t step = hn::Lanes(tag);
  for (std::size_t i = 0; i < count; i += 2 * step) {
    const auto value = load_doubles(values + i);
    const auto later = load_doubles(values + i + step);
    e = hn::Add(e, value);
    ee = hn::MulAdd(value, value, ee);
    later_e = hn::Add(later_e, later);
    later_ee = hn::MulAdd(later, later, later_ee);
  }
  return {.sums = {.e = hn::GetLane(hn::SumOfLanes(tag, hn::Add(e, later_e))),
                   .ee = hn::GetLane(hn::SumOfLanes(tag, hn::Add(ee, later_ee)))}};
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(errors_of_doubles);
HWY_EXPORT(errors_of_floats);
HWY_EXPORT(sums_of);

BlockErrors block_errors(const double* actual, const double* expected, std::size_t count,
                         const Bounds& bounds) {
  return HWY_DYNAMIC_DISPATCH(errors_of_doubles)(actual, expected, count, bounds);
}

BlockErrors block_errors(const float* actual, const float* expected, std::size_t count,
                         const Bounds& bounds) {
  return HWY_DYNAMIC_DISPATCH(errors_of_floats)(actual, expected, count, bounds);
}

BlockErrors no_errors(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sums_of)(values, count);
}

}  // namespace statedict::detail
#endif
