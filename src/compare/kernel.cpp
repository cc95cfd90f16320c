#include "compare/kernel.hpp"

#include <algorithm>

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
BlockErrors errors_of(const T* actual, const T* expected, std::size_t count, const Bounds& bounds,
                      double known_relative) {
  const CompareTag tag;
  const auto zero = hn::Zero(tag);
  const auto rtol = hn::Set(tag, bounds.rtol);
  const auto atol = hn::Set(tag, bounds.atol);
  auto absolute = zero, relative = hn::Set(tag, known_relative), d = zero, dd = zero, e = zero,
       ee = zero, de = zero;
  std::uint64_t mismatches = 0;
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto wanted = load_doubles(expected + i);
    const auto difference = hn::Sub(load_doubles(actual + i), wanted);
    const auto error = hn::Abs(difference);
    const auto size = hn::Abs(wanted);
    const auto bound = hn::Add(atol, hn::Mul(rtol, size));
    absolute = hn::Max(absolute, error);
    // Few vectors have a mismatch or a new peak, and a division costs as much as all the rest.
    if (HWY_UNLIKELY(!hn::AllFalse(
            tag, hn::Or(hn::Gt(error, bound), hn::Gt(error, hn::Mul(relative, size)))))) {
      mismatches += hn::CountTrue(tag, hn::Gt(error, bound));
      relative = hn::Max(relative, hn::IfThenZeroElse(hn::Eq(error, zero), hn::Div(error, size)));
    }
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
  return errors_of(actual, expected, count, bounds, 0);
}

BlockErrors errors_of_floats(const float* actual, const float* expected, std::size_t count,
                             const Bounds& bounds, double known_relative) {
  return errors_of(actual, expected, count, bounds, known_relative);
}

bool quiet_errors_of(const float* actual, const float* expected, std::size_t count,
                     const Bounds& bounds, double known_relative, BlockErrors& result) {
  const hn::CappedTag<float, kCompareLanes> tag;
  // Float32's rounding must hide no mismatch, and make no new peak of one that equals the known.
  const auto rtol = hn::Set(tag, static_cast<float>(std::min(bounds.rtol, 1.0) * (1 - 0x1p-20)));
  const auto atol = hn::Set(tag, static_cast<float>(std::min(bounds.atol, 1e30) * (1 - 0x1p-20)));
  const auto relative = hn::Set(tag, static_cast<float>(known_relative * (1 + 0x1p-23)));
  auto absolute = hn::Zero(tag), excess = absolute;
  auto d = absolute, dd = absolute, e = absolute, ee = absolute, de = absolute;
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto wanted = hn::LoadU(tag, expected + i);
    const auto difference = hn::Sub(hn::LoadU(tag, actual + i), wanted);
    const auto error = hn::Abs(difference);
    const auto size = hn::Abs(wanted);
    const auto allowed = hn::Min(hn::MulAdd(rtol, size, atol), hn::Mul(relative, size));
    excess = hn::Max(excess, hn::Sub(error, allowed));
    absolute = hn::Max(absolute, error);
    d = hn::Add(d, difference);
    dd = hn::MulAdd(difference, difference, dd);
    e = hn::Add(e, wanted);
    ee = hn::MulAdd(wanted, wanted, ee);
    de = hn::MulAdd(difference, wanted, de);
  }
  const auto total = [&](auto sums) HWY_ATTR { return hn::GetLane(hn::SumOfLanes(tag, sums)); };
  result = {0,
            hn::GetLane(hn::MaxOfLanes(tag, absolute)),
            known_relative,
            {total(d), total(dd), total(e), total(ee), total(de)}};
  // Beyond these bounds, the squares that matter leave float32's range. NaN fails them too.
  return !(total(excess) > 0) && result.absolute > 1e-12 && result.sums.dd + result.sums.ee < 1e30;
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
HWY_EXPORT(quiet_errors_of);
HWY_EXPORT(sums_of);

BlockErrors block_errors(const double* actual, const double* expected, std::size_t count,
                         const Bounds& bounds) {
  return HWY_DYNAMIC_DISPATCH(errors_of_doubles)(actual, expected, count, bounds);
}

BlockErrors block_errors(const float* actual, const float* expected, std::size_t count,
                         const Bounds& bounds, double known_relative) {
  return HWY_DYNAMIC_DISPATCH(errors_of_floats)(actual, expected, count, bounds, known_relative);
}

bool quiet_errors(const float* actual, const float* expected, std::size_t count,
                  const Bounds& bounds, double known_relative, BlockErrors& result) {
  // Two numbers within a factor of two have an exact difference.
  return known_relative < 0.5 && HWY_DYNAMIC_DISPATCH(quiet_errors_of)(
                                     actual, expected, count, bounds, known_relative, result);
}

BlockErrors no_errors(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sums_of)(values, count);
}

}  // namespace statedict::detail
#endif
