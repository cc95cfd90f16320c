#include "ops/kernels/scaling.hpp"

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/scaling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `step(tag, i)` for whole vectors, and then for each element that is left.
template <class T, class Step>
HWY_INLINE void for_each_vector(std::size_t count, const Step& step) {
  const hn::ScalableTag<T> wide;
  std::size_t i = 0;
  for (; i + hn::Lanes(wide) <= count; i += hn::Lanes(wide)) step(wide, i);
  for (; i < count; ++i) step(hn::CappedTag<T, 1>(), i);
}

void split_all(const std::uint8_t* bytes, std::size_t count, bool high_first, std::uint8_t* out) {
  const int first_shift = high_first ? 4 : 0;
  for_each_vector<std::uint8_t>(count, [&](auto tag, std::size_t i) HWY_ATTR {
    const auto both = hn::LoadU(tag, bytes + i);
    const auto nibble = [&](int shift) HWY_ATTR {
      return hn::And(hn::ShiftRightSame(both, shift), hn::Set(tag, 15));
    };
    hn::StoreInterleaved2(nibble(first_shift), nibble(4 - first_shift), tag, out + 2 * i);
  });
}

void widen_all(const std::uint8_t* codes, std::size_t count, float* out) {
  for_each_vector<float>(count, [&](auto tag, std::size_t i) HWY_ATTR {
    const auto narrow = hn::LoadU(hn::Rebind<std::uint8_t, decltype(tag)>(), codes + i);
    const auto wide = hn::PromoteTo(hn::Rebind<std::int32_t, decltype(tag)>(), narrow);
    hn::StoreU(hn::ConvertTo(tag, wide), tag, out + i);
  });
}

void rescale_all(float* values, std::size_t count, float zero, float scale, float bias) {
  for_each_vector<float>(count, [&](auto tag, std::size_t i) HWY_ATTR {
    const auto centred = hn::Sub(hn::LoadU(tag, values + i), hn::Set(tag, zero));
    hn::StoreU(hn::Add(hn::Mul(centred, hn::Set(tag, scale)), hn::Set(tag, bias)), tag, values + i);
  });
}

void rescale_each(float* values, std::size_t count, const std::int32_t* groups, const float* zeros,
                  const float* scales) {
  for_each_vector<float>(count, [&](auto tag, std::size_t i) HWY_ATTR {
    const auto group = hn::LoadU(hn::Rebind<std::int32_t, decltype(tag)>(), groups + i);
    const auto centred = hn::Sub(hn::LoadU(tag, values + i), hn::GatherIndex(tag, zeros, group));
    hn::StoreU(hn::Mul(centred, hn::GatherIndex(tag, scales, group)), tag, values + i);
  });
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(split_all);
HWY_EXPORT(widen_all);
HWY_EXPORT(rescale_all);
HWY_EXPORT(rescale_each);

void split_nibbles(const std::uint8_t* bytes, std::size_t count, bool high_first,
                   std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(split_all)(bytes, count, high_first, out);
}

void widen_codes(const std::uint8_t* codes, std::size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(widen_all)(codes, count, out);
}

void rescale(float* values, std::size_t count, float zero, float scale, float bias) {
  HWY_DYNAMIC_DISPATCH(rescale_all)(values, count, zero, scale, bias);
}

void rescale_by_group(float* values, std::size_t count, const std::int32_t* groups,
                      const float* zeros, const float* scales) {
  HWY_DYNAMIC_DISPATCH(rescale_each)(values, count, groups, zeros, scales);
}

}  // namespace statedict::detail
#endif
