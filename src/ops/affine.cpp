#include "ops/affine.hpp"

#include <fmt/core.h>

#include "ops/channels.hpp"
#include "tensor/derived.hpp"

namespace statedict::detail {
namespace {

// An input's values for `count` channels from the `first` on, going round after its last.
const double* channel_values(KernelInputs& in, std::size_t input, std::int64_t first,
                             std::int64_t count) {
  auto* const values = static_cast<double*>(in.borrow(count * sizeof(double)));
  const std::int64_t head = std::min(count, in[input].numel() - first);
  in.read_into(input, first, head, DType::float64, values);
  in.read_into(input, 0, count - head, DType::float64, values + head);
  return values;
}

}  // namespace

LazyTensor dequantize_affine(const AffineParts& parts) {
  const auto kernel = [run = parts.run, per_channel = parts.per_channel](
                          KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const std::span<const std::int32_t> integers = in.read<std::int32_t>(0, first, count);
    const std::int64_t start = first / run % in[1].numel();
    const std::int64_t used = std::min((first + count - 1) / run - first / run + 1, in[1].numel());
    const double* const scales = channel_values(in, 1, start, used);
    const double* const zeros = channel_values(in, 2, start, used);
    auto* const values = static_cast<float*>(out);
    for_each_run(
        first % run, count, run, used, [&](std::int64_t at, std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) {
            // Each rounding is where PyTorch's kernels have one.
            const float shifted = static_cast<float>(integers[i]) - static_cast<float>(zeros[at]);
            values[i] = per_channel ? static_cast<float>(shifted * scales[at])
                                    : shifted * static_cast<float>(scales[at]);
          }
        });
  };
  return derived_tensor(DType::float32, parts.integers->shape,
                        {fmt::format("dequantize {} {}", parts.run, parts.per_channel),
                         {parts.integers, parts.scales, parts.zero_points},
                         kernel});
}

}  // namespace statedict::detail
