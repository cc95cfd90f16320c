#include "ops/kernels/scaling.hpp"

#include <algorithm>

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

template <class Tag>
HWY_INLINE auto load_codes(Tag /*tag*/, const std::uint8_t* codes) {
  return hn::PromoteTo(hn::Rebind<std::int32_t, Tag>(),
                       hn::LoadU(hn::Rebind<std::uint8_t, Tag>(), codes));
}

template <class Tag>
HWY_INLINE auto load_values(Tag tag, const std::uint8_t* codes, const float* out, std::size_t i) {
  return codes != nullptr ? hn::ConvertTo(tag, load_codes(tag, codes + i))
                          : hn::LoadU(tag, out + i);
}

void rescale_all(const std::uint8_t* codes, float* out, std::size_t count, float zero, float scale,
                 float bias) {
  for_each_vector<float>(count, [=](auto tag, std::size_t i) HWY_ATTR {
    const auto centred = hn::Sub(load_values(tag, codes, out, i), hn::Set(tag, zero));
    hn::StoreU(hn::Add(hn::Mul(centred, hn::Set(tag, scale)), hn::Set(tag, bias)), tag, out + i);
  });
}

void rescale_each(const std::uint8_t* codes, float* out, std::size_t count,
                  const std::int32_t* groups, const float* zeros, const float* scales) {
  for_each_vector<float>(count, [=](auto tag, std::size_t i) HWY_ATTR {
    const auto group = hn::LoadU(hn::Rebind<std::int32_t, decltype(tag)>(), groups + i);
    const auto centred =
        hn::Sub(load_values(tag, codes, out, i), hn::GatherIndex(tag, zeros, group));
    hn::StoreU(hn::Mul(centred, hn::GatherIndex(tag, scales, group)), tag, out + i);
  });
}

// Takes each zero and scale from `kVectors` vectors by a shuffle, which is far quicker than a
// gather. Returns how many values it has done: none, if the groups need more than `kMostVectors`.
constexpr std::size_t kMostVectors = 6;
template <std::size_t kVectors = 1>
std::size_t rescale_by_shuffles(const std::uint8_t* codes, float* out, std::size_t count,
                                const std::int32_t* groups, const float* zeros, const float* scales,
                                std::size_t group_count) {
  const hn::ScalableTag<float> tag;
  const hn::Rebind<std::int32_t, decltype(tag)> integers;
  constexpr std::size_t kLanes = hn::MaxLanes(hn::ScalableTag<float>());
  if (group_count > kVectors * kLanes) {
    if constexpr (kVectors < kMostVectors && kLanes >= 16)
      return rescale_by_shuffles<kVectors + 1>(codes, out, count, groups, zeros, scales,
                                               group_count);
    return 0;
  }
  float all_zeros[kVectors * kLanes] = {};
  float all_scales[kVectors * kLanes] = {};
  std::copy_n(zeros, group_count, all_zeros);
  std::copy_n(scales, group_count, all_scales);
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto group = hn::LoadU(integers, groups + i);
    const auto lane = hn::IndicesFromVec(tag, hn::And(group, hn::Set(integers, kLanes - 1)));
    auto zero = hn::TableLookupLanes(hn::LoadU(tag, all_zeros), lane);
    auto scale = hn::TableLookupLanes(hn::LoadU(tag, all_scales), lane);
    HWY_UNROLL(6)
    for (std::size_t first = kLanes; first < kVectors * kLanes; first += kLanes) {
      const auto is_later = hn::RebindMask(
          tag, hn::Gt(group, hn::Set(integers, static_cast<std::int32_t>(first - 1))));
      zero = hn::IfThenElse(is_later, hn::TableLookupLanes(hn::LoadU(tag, all_zeros + first), lane),
                            zero);
      scale = hn::IfThenElse(is_later,
                             hn::TableLookupLanes(hn::LoadU(tag, all_scales + first), lane), scale);
    }
    hn::StoreU(hn::Mul(hn::Sub(hn::ConvertTo(tag, load_codes(tag, codes + i)), zero), scale), tag,
               out + i);
  }
  return i;
}

void rescale_by_table(const std::uint8_t* codes, float* out, std::size_t count,
                      const std::int32_t* groups, const float* zeros, const float* scales,
                      std::size_t group_count, float* table) {
  if (const std::size_t done =
          rescale_by_shuffles(codes, out, count, groups, zeros, scales, group_count))
    return rescale_each(codes + done, out + done, count - done, groups + done, zeros, scales);
  constexpr std::uint8_t kAll[kSmallCodes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (std::size_t group = 0; group < group_count; ++group) {
    rescale_all(kAll, table + group * kSmallCodes, kSmallCodes, zeros[group], scales[group], -0.0F);
  }
  for_each_vector<float>(count, [=](auto tag, std::size_t i) HWY_ATTR {
    const auto group = hn::LoadU(hn::Rebind<std::int32_t, decltype(tag)>(), groups + i);
    const auto index = hn::Add(hn::ShiftLeft<4>(group), load_codes(tag, codes + i));
    hn::StoreU(hn::GatherIndex(tag, table, index), tag, out + i);
  });
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(split_all);
HWY_EXPORT(rescale_by_table);
HWY_EXPORT(rescale_all);
HWY_EXPORT(rescale_each);

void split_nibbles(const std::uint8_t* bytes, std::size_t count, bool high_first,
                   std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(split_all)(bytes, count, high_first, out);
}

void rescale(const std::uint8_t* codes, float* out, std::size_t count, float zero, float scale,
             float bias) {
  HWY_DYNAMIC_DISPATCH(rescale_all)(codes, out, count, zero, scale, bias);
}

void rescale_by_group(const std::uint8_t* codes, float* out, std::size_t count,
                      const std::int32_t* groups, const float* zeros, const float* scales) {
  HWY_DYNAMIC_DISPATCH(rescale_each)(codes, out, count, groups, zeros, scales);
}

void rescale_small_codes(const std::uint8_t* codes, float* out, std::size_t count,
                         const std::int32_t* groups, const float* zeros, const float* scales,
                         std::size_t group_count, float* table) {
  HWY_DYNAMIC_DISPATCH(rescale_by_table)
  (codes, out, count, groups, zeros, scales, group_count, table);
}

}  // namespace statedict::detail
#endif
