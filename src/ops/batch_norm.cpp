#include "ops/batch_norm.hpp"

#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/channels.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// `channels` numbers, or `absent` for each.
TensorPtr per_channel(const TensorPtr& tensor, std::int64_t channels, double absent = 0) {
  if (!tensor) {
    const auto fill = [absent](KernelInputs&, std::int64_t, std::int64_t count, void* out) {
      std::fill_n(static_cast<double*>(out), count, absent);
    };
    return shared(
        derived_tensor(DType::float64, {channels}, {fmt::format("all {}", absent), {}, fill}));
  }
  ReadBudget().admit({}, *tensor);
  if (!is_floating(tensor->dtype) || tensor->shape != Dims{channels}) {
    fail(ErrorKind::mismatch, "the norm has {} channels, but a tensor of it or the bias is {} {}",
         channels, to_string(tensor->dtype), shape_text(tensor->shape));
  }
  return shared(cast(*tensor, DType::float64));
}

TensorPtr norm_factors(const TensorPtr& variance, const TensorPtr& gain, double eps) {
  const auto kernel = [eps](KernelInputs& in, std::int64_t, std::int64_t count, void* out) {
    const auto variances = in.read_all<double>(0);
    const auto gains = in.read_all<double>(1);
    for (std::int64_t i = 0; i < count; ++i)
      static_cast<double*>(out)[i] = gains[i] / std::sqrt(variances[i] + eps);
  };
  return shared(
      derived_tensor(DType::float64, variance->shape,
                     {fmt::format("norm factors {}", eps), {variance, gain}, kernel, kWhole}));
}

// A transposed convolution's weight is [inputs, outputs / groups, ...].
LazyTensor scale_outputs(const LazyTensor& weight, const TensorPtr& factors, bool transposed) {
  const Dims& shape = weight.shape;
  const std::int64_t channels = factors->numel();
  const std::int64_t width = shape[transposed ? 1 : 0];
  const std::int64_t groups = transposed && width > 0 ? channels / width : 1;
  if (width * groups != channels || groups == 0 || shape[0] % groups != 0) {
    fail(ErrorKind::mismatch, "the norm has {} channels, which {} as a {} layer does not give{}",
         channels, shape_text(shape), transposed ? "transposed" : "plain",
         !transposed && shape[1] == channels ? "; is it a transposed convolution?" : "");
  }
  const std::int64_t inner = numel(Extents(shape).subspan(transposed ? 2 : 1));
  const std::int64_t group_size = weight.numel() / groups;
  const auto kernel = [=](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    auto* const values = static_cast<double*>(out);
    in.read_into(0, first, count, DType::float64, values);
    const auto all = in.read_all<double>(1);
    for_each_run(first, count, inner, width,
                 [&](std::int64_t channel, std::int64_t begin, std::int64_t end) {
                   const double factor = all[(first + begin) / group_size * width + channel];
                   for (std::int64_t i = begin; i < end; ++i) values[i] *= factor;
                 });
  };
  return derived_tensor(DType::float64, shape,
                        {fmt::format("scale outputs {}", transposed),
                         {shared(cast(weight, DType::float64)), factors},
                         kernel});
}

}  // namespace

std::vector<LazyTensor> folded_batch_norm(const NormedLayer& layer, double eps, bool transposed) {
  const LazyTensor& weight = *layer.weight;
  ReadBudget().admit({}, weight);
  if (!is_floating(weight.dtype) || element_size(weight.dtype) == 1 || weight.shape.size() < 2) {
    fail(ErrorKind::mismatch,
         "{} {} is not the unquantized weight of a convolution or a linear layer",
         to_string(weight.dtype), shape_text(weight.shape));
  }
  const std::int64_t channels = layer.mean->numel();
  const TensorPtr factors = norm_factors(per_channel(layer.variance, channels),
                                         per_channel(layer.gain, channels, 1), eps);
  const auto shift = [](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const auto part = [&](std::size_t input) { return in.read<double>(input, first, count); };
    const std::array all = {part(0), part(1), part(2), part(3)};
    for (std::int64_t i = 0; i < count; ++i)
      static_cast<double*>(out)[i] = (all[0][i] - all[1][i]) * all[2][i] + all[3][i];
  };
  const LazyTensor bias =
      derived_tensor(DType::float64, {channels},
                     {"folded bias",
                      {per_channel(layer.bias, channels), per_channel(layer.mean, channels),
                       factors, per_channel(layer.shift, channels)},
                      shift});
  return {rounded_by_default(scale_outputs(weight, factors, transposed), weight.dtype),
          rounded_by_default(bias, layer.bias ? layer.bias->dtype : weight.dtype)};
}

}  // namespace statedict::detail
