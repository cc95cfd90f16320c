#include "ops/kernels/products.hpp"

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The sums of a few rows and vectors stay in registers, and share the loads of their factors.
template <std::size_t kRows, std::size_t kVectors, class Tag>
HWY_INLINE void add_tile(Tag tag, const ProductBox& box, std::size_t row, std::size_t column) {
  using T = hn::TFromD<Tag>;
  const T* const left = static_cast<const T*>(box.left) + row * box.rank;
  const T* right = static_cast<const T*>(box.right) + column;
  hn::Vec<Tag> sums[kRows * kVectors];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(tag);
  for (std::size_t k = 0; k < box.rank; ++k, right += box.stride) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::MulAdd(hn::Set(tag, left[i / kVectors * box.rank + k]),
                           hn::LoadU(tag, right + i % kVectors * hn::Lanes(tag)), sums[i]);
    }
  }
  const auto scale = hn::Set(tag, static_cast<T>(box.scale));
  T* const out = static_cast<T*>(box.out) + row * box.stride + column;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kRows * kVectors; ++i) {
    T* const at = out + i / kVectors * box.stride + i % kVectors * hn::Lanes(tag);
    hn::StoreU(hn::Add(hn::LoadU(tag, at), hn::Mul(sums[i], scale)), tag, at);
  }
}

template <class T, std::size_t kRows>
void add_rows(const ProductBox& box, std::size_t row) {
  constexpr hn::ScalableTag<T> kWide;
  const std::size_t step = 2 * hn::Lanes(kWide);
  std::size_t column = 0;
  for (; column + step <= box.columns; column += step) add_tile<kRows, 2>(kWide, box, row, column);
  for (; column < box.columns; ++column)
    add_tile<kRows, 1>(hn::CappedTag<T, 1>(), box, row, column);
}

void add_box(const ProductBox& box, DType dtype) {
  const bool is_single = dtype == DType::float32;
  std::size_t row = 0;
  for (; is_single && row + 4 <= box.rows; row += 4) add_rows<float, 4>(box, row);
  for (; row < box.rows; ++row)
    is_single ? add_rows<float, 1>(box, row) : add_rows<double, 1>(box, row);
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(add_box);

void add_product(const ProductBox& box, DType dtype) { HWY_DYNAMIC_DISPATCH(add_box)(box, dtype); }

}  // namespace statedict::detail
#endif
