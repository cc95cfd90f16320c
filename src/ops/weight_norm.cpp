#include "ops/weight_norm.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/channels.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

namespace {

// Each group's magnitude over the norm of its direction. It passes through the direction in steps.
TensorPtr scales_of(const TensorPtr& magnitude, const TensorPtr& direction, std::int64_t inner) {
  const auto kernel = [inner](KernelInputs& in, std::int64_t, std::int64_t groups, void* out) {
    auto* const sums = static_cast<double*>(out);
    for_each_step<double>(in, 1, [&](std::int64_t first, std::span<const double> values) {
      for_each_run(first, std::ssize(values), inner, groups,
                   [&](std::int64_t group, std::int64_t begin, std::int64_t end) {
                     double sum = sums[group];
                     for (std::int64_t i = begin; i < end; ++i) sum += values[i] * values[i];
                     sums[group] = sum;
                   });
    });
    const std::span<const double> magnitudes = in.read_all<double>(0);
    for (std::int64_t i = 0; i < groups; ++i) sums[i] = magnitudes[i] / std::sqrt(sums[i]);
  };
  return std::make_shared<LazyTensor>(
      derived_tensor(DType::float64, {magnitude->numel()},
                     {"weight norm's scales", {magnitude, direction}, kernel, kWhole}));
}

}  // namespace

LazyTensor folded_weight_norm(const TensorPtr& magnitude, const TensorPtr& direction) {
  for (const TensorPtr& tensor : {magnitude, direction}) ReadBudget().admit({}, *tensor);
  const Dims& shape = direction->shape;
  const std::int64_t groups = magnitude->numel();
  // Element i belongs to group i / inner % groups.
  std::int64_t inner = std::max<std::int64_t>(direction->numel(), 1);
  bool fits = groups == 1;
  for (std::size_t axis = 0; axis < shape.size() && magnitude->shape.size() == shape.size();
       ++axis) {
    if (groups != 1 && magnitude->shape[axis] == groups && shape[axis] == groups) {
      inner = numel(Extents(shape).subspan(axis + 1));
      fits = true;
    }
  }
  if (!fits || !is_floating(magnitude->dtype) || !is_floating(direction->dtype)) {
    fail(ErrorKind::mismatch, "{} {} is no magnitude for {} {}", to_string(magnitude->dtype),
         shape_text(magnitude->shape), to_string(direction->dtype), shape_text(shape));
  }

  const auto scale = [=](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    auto* const values = static_cast<double*>(out);
    in.read_into(0, first, count, DType::float64, values);
    const std::span<const double> scales = in.read_all<double>(1);
    for_each_run(first, count, inner, groups,
                 [&](std::int64_t group, std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i) values[i] *= scales[group];
                 });
  };
  const TensorPtr scales = scales_of(magnitude, direction, inner);
  return cast(derived_tensor(DType::float64, shape, {"weight norm", {direction, scales}, scale}),
              direction->dtype);
}

}  // namespace statedict::detail
