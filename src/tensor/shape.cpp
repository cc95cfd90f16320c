#include "tensor/shape.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {

std::int64_t numel_or_negative(Extents shape) {
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) return -1;
    product = checked_multiply(product, std::max<std::int64_t>(extent, 1)).value_or(-1);
    if (product < 0 || product > kMaxElements) return -1;
  }
  return numel(shape);
}

std::int64_t span_or_negative(Extents shape, Extents strides) {
  if (shape.size() != strides.size()) return -1;
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0 || strides[axis] < 0) return -1;
    const auto reach = checked_multiply(shape[axis] - 1, strides[axis]);
    if (!reach || *reach > kMaxElements - span) return -1;
    span += *reach;
  }
  return span;
}

Dims row_major_strides(Extents shape) {
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape memory_order(Extents strides) {
  Shape order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
    return strides[a] != strides[b] ? strides[a] > strides[b] : a < b;
  });
  return order;
}

bool is_row_major(Extents shape, Extents strides) {
  if (numel(shape) == 0) return true;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

bool has_usual_strides(Extents shape, Extents strides) {
  if (strides.size() != shape.size()) return false;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (strides[axis] != stride) return false;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return true;
}

bool is_dense(Extents shape, Extents strides) {
  Shape ordered_shape;
  Shape ordered_strides;
  for (const std::int64_t axis : memory_order(strides)) {
    ordered_shape.push_back(shape[axis]);
    ordered_strides.push_back(strides[axis]);
  }
  return is_row_major(ordered_shape, ordered_strides);
}

bool are_same_layout(Extents shape, Extents a, Extents b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

Dims validated_strides(Extents shape, Extents strides) {
  if (!checked_numel(shape)) {
    fail(ErrorKind::invalid_argument, "the shape {} is negative or too large", shape_text(shape));
  }
  if (strides.empty()) return row_major_strides(shape);
  if (!checked_span(shape, strides)) {
    fail(ErrorKind::invalid_argument, "the strides {} are negative or do not suit the shape {}",
         shape_text(strides), shape_text(shape));
  }
  return Dims(strides);
}

}  // namespace statedict::detail
