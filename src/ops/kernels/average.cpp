#include "ops/kernels/average.hpp"

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/average.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Tag, class T>
HWY_INLINE void average_lanes(Tag tag, const T* source, T* target, double tau) {
  const auto fresh = hn::LoadU(tag, source);
  const auto old = hn::LoadU(tag, target);
  const auto kept = hn::Mul(old, hn::Set(tag, static_cast<T>(1 - tau)));
  const auto mixed = hn::MulAdd(fresh, hn::Set(tag, static_cast<T>(tau)), kept);
  hn::StoreU(hn::IfThenElse(hn::Eq(fresh, old), old, mixed), tag, target);
}

template <class T>
void average_all(const T* source, T* target, std::size_t count, double tau) {
  constexpr hn::ScalableTag<T> kWide;
  const std::size_t lanes = hn::Lanes(kWide);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) average_lanes(kWide, source + i, target + i, tau);
  for (; i < count; ++i) average_lanes(hn::CappedTag<T, 1>(), source + i, target + i, tau);
}

void average_reals(const void* source, void* target, DType dtype, std::size_t count, double tau) {
  if (dtype == DType::float32) {
    average_all(static_cast<const float*>(source), static_cast<float*>(target), count, tau);
  } else {
    average_all(static_cast<const double*>(source), static_cast<double*>(target), count, tau);
  }
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(average_reals);

void average(const void* source, void* target, DType dtype, std::size_t count, double tau) {
  HWY_DYNAMIC_DISPATCH(average_reals)(source, target, dtype, count, tau);
}

}  // namespace statedict::detail
#endif
