// What a refit asks of tensors' values.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// The first `most` in row-major order.
std::vector<double> first_values(const LazyTensor& tensor, std::int64_t most);
/// Those along one axis, at index 0 of the others.
std::vector<double> line_of(const LazyTensor& tensor, std::int64_t axis);

/// Elements are close if they differ by at most `absolute` plus `relative` times the second.
struct Closeness {
  double relative = 0;
  double absolute = 0;
};

/// Whether `made`, which has as many elements, gives `wanted` once it has that one's type.
bool gives(const LazyTensor& made, const TensorPtr& wanted, Closeness closeness = {});
/// Whether they have one shape and the same values, whatever their types.
bool have_equal_values(const TensorPtr& a, const TensorPtr& b);
/// Whether it has the same values at each index of `axis`.
bool repeats_along(const TensorPtr& tensor, std::int64_t axis);

/// The distance from 1 to the next number of a floating-point type.
double precision_of(DType dtype);

/// Whether it is one number throughout, of the kind that people write, such as 0 or 1/sqrt(64).
bool is_plain_constant(const TensorPtr& tensor);
/// Whether it is that, a mask, whole numbers or a table of positions, none of which training makes.
bool cannot_be_weights(const TensorPtr& tensor);

}  // namespace statedict::detail
