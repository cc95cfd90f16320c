#include "ops/blend.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ops/kernels/average.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// From this tau on, rounding to the nearest stops within two units in the last place of the source.
constexpr double kSafeTau = 0.25;

struct NarrowFloat {
  DType dtype;
  float epsilon;
  float least_normal;
};

constexpr auto kNarrowFloats = std::to_array<NarrowFloat>({
    {DType::float16, 0x1p-10F, 0x1p-14F},
    {DType::bfloat16, 0x1p-7F, 0x1p-126F},
    {DType::float8_e4m3fn, 0x1p-3F, 0x1p-6F},
    {DType::float8_e4m3fnuz, 0x1p-3F, 0x1p-7F},
    {DType::float8_e5m2, 0x1p-2F, 0x1p-14F},
    {DType::float8_e5m2fnuz, 0x1p-2F, 0x1p-15F},
    {DType::float8_e8m0fnu, 1, 0x1p-126F},
});

// Moves each value to one of its two neighbours in `type`, to each as often as it is near. An
// element's thresholds in successive rounds are spread evenly, which adds less noise than chance.
void dither(std::span<float> values, const NarrowFloat& type, std::uint64_t first,
            std::uint32_t round) {
  constexpr std::uint32_t kExponentBits = 0x7f800000;
  constexpr std::uint32_t kGoldenRatio = 0x9e3779b9;
  constexpr std::uint32_t kSilverRatio = 0x6a09e667;
  std::uint32_t threshold = round * kGoldenRatio + static_cast<std::uint32_t>(first) * kSilverRatio;
  for (float& value : values) {
    threshold += kSilverRatio;
    if (!std::isfinite(value) || value == 0) continue;
    const auto power = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & kExponentBits);
    const double unit = double{std::max(power, type.least_normal)} * type.epsilon;
    value = static_cast<float>(std::floor(value / unit + threshold * 0x1p-32) * unit);
  }
}

}  // namespace

LazyTensor blend(const LazyTensor& target, const LazyTensor& source, double tau,
                 std::uint32_t round) {
  // In the order of the target's memory, each element is read just before it is overwritten.
  const Shape order = memory_order(target.pieces[0].strides);
  LazyTensor ordered = permute(target, order);
  const Shape shape = ordered.shape;
  const DType dtype = working_type(target.dtype);
  const auto found =
      std::ranges::find(kNarrowFloats, component_type(target.dtype), &NarrowFloat::dtype);
  const NarrowFloat* const narrow =
      found != kNarrowFloats.end() && tau < kSafeTau ? &*found : nullptr;
  const auto kernel = [=](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    in.read_into(0, first, count, dtype, out);
    if (tau == 0) return;  // Zero times an infinite source would be NaN.
    const DType real = component_type(dtype);
    const std::size_t parts = element_size(dtype) / element_size(real);
    average(in.read(1, first, count, dtype), out, real, count * parts, tau);
    if (narrow) dither({static_cast<float*>(out), count * parts}, *narrow, first * parts, round);
  };
  const LazyTensor blended = derived_tensor(dtype, shape,
                                            {{},
                                             {std::make_shared<LazyTensor>(std::move(ordered)),
                                              std::make_shared<LazyTensor>(permute(source, order))},
                                             kernel});
  return cast(permute(blended, inverse_order(order)), target.dtype);
}

}  // namespace statedict::detail
