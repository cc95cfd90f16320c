#include "ops/weight_norm.hpp"

#include <cmath>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

LazyTensor folded_weight_norm(const TensorPtr& magnitude, const TensorPtr& direction) {
  for (const TensorPtr& tensor : {magnitude, direction}) ReadBudget().admit({}, *tensor);
  const Dims& shape = direction->shape;
  const std::int64_t groups = magnitude->numel();
  // Element i belongs to group i / inner % groups.
  std::int64_t inner = 1;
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

  LazyTensor weight = computed_tensor(DType::float64, shape, [=](void* out, ReadContext& context) {
    const std::int64_t count = direction->numel();
    auto* const values = static_cast<double*>(out);
    std::vector<double> scales(groups);
    std::vector<double> squares(groups);
    context.read_into(*direction, 0, count, DType::float64, values);
    context.read_into(*magnitude, 0, groups, DType::float64, scales.data());
    for (std::int64_t i = 0; i < count; ++i) squares[i / inner % groups] += values[i] * values[i];
    for (std::int64_t i = 0; i < groups; ++i) scales[i] /= std::sqrt(squares[i]);
    for (std::int64_t i = 0; i < count; ++i) values[i] *= scales[i / inner % groups];
  });
  return cast(weight, direction->dtype);
}

}  // namespace statedict::detail
