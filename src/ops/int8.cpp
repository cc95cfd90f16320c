#include "ops/int8.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/channels.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

constexpr float kLargestCode = 127;

void find_scales(KernelInputs& in, std::int64_t /*first*/, std::int64_t rows, void* out) {
  auto* const scales = static_cast<float*>(out);
  // As integers, magnitudes keep their order, and NaN is above infinity.
  const auto magnitude = [](float value) { return std::bit_cast<std::int32_t>(std::abs(value)); };
  for_each_step<float>(in, 0, [&](std::int64_t first, std::span<const float> values) {
    for_each_run(first, std::ssize(values), in[0].numel() / rows, rows,
                 [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
                   std::int32_t largest = magnitude(scales[row]);
                   for (; begin < end; ++begin)
                     largest = std::max(largest, magnitude(values[begin]));
                   scales[row] = std::bit_cast<float>(largest);
                 });
  });
  for (std::int64_t row = 0; row < rows; ++row) {
    float& scale = scales[row];
    if (!std::isfinite(scale))
      fail(ErrorKind::range, "its row {} has NaN or infinity, which int8 cannot hold", row);
    scale = scale == 0 ? 1 : std::max(scale / kLargestCode, std::numeric_limits<float>::min());
  }
}

void find_codes(KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
  // Adding this leaves no room for a fraction, which rounds to even without a call.
  constexpr float kRounder = 12582912;
  const auto values = in.read<float>(0, first, count);
  const auto scales = in.read_all<float>(1);
  for_each_run(first, count, in[0].numel() / in[1].numel(), in[1].numel(),
               [&](std::int64_t row, std::int64_t begin, std::int64_t end) {
                 for (const float scale = scales[row]; begin < end; ++begin) {
                   const float code =
                       std::min(kLargestCode, std::max(-kLargestCode, values[begin] / scale));
                   static_cast<std::int8_t*>(out)[begin] =
                       static_cast<std::int8_t>(code + kRounder - kRounder);
                 }
               });
}

}  // namespace

std::vector<LazyTensor> quantize_to_int8(const LazyTensor& tensor) {
  ReadBudget().admit({}, tensor);
  if (!is_floating(tensor.dtype) || tensor.shape.empty()) {
    fail(ErrorKind::mismatch, "int8 needs floats with at least one axis, and it is {} {}",
         to_string(tensor.dtype), shape_text(tensor.shape));
  }
  const TensorPtr values = shared(cast(tensor, DType::float32));
  Shape shape(tensor.shape.size(), 1);
  shape[0] = tensor.shape[0];
  const LazyTensor scales =
      derived_tensor(DType::float32, shape, {"int8 scales", {values}, find_scales, kWhole, true});
  return {derived_tensor(DType::int8, tensor.shape, {"int8", {values, shared(scales)}, find_codes}),
          scales};
}

bool are_int8_parts(const LazyTensor& codes, const LazyTensor& scales) {
  if (codes.dtype != DType::int8 || scales.dtype != DType::float32 || codes.shape.empty())
    return false;
  Shape shape(codes.shape.size(), 1);
  shape[0] = codes.shape[0];
  return std::ranges::equal(scales.shape, shape);
}

}  // namespace statedict::detail
