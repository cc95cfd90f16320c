#include "tensor/views.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace {

void expect_readable(const LazyTensor& tensor) {
  if (tensor.failure) throw Error(*tensor.failure);
}

Shape reordered(const Shape& values, Extents order) {
  Shape result(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) result[i] = values[order[i]];
  return result;
}

// `order` with no negative axis, once it is known to name each of `rank` axes once.
Shape resolved_order(Extents order, std::size_t rank) {
  Shape resolved(order.begin(), order.end());
  for (std::int64_t& axis : resolved) axis += axis < 0 ? static_cast<std::int64_t>(rank) : 0;
  Shape identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(resolved, identity)) {
    fail(ErrorKind::mismatch, "{} is not an order for {} axes", shape_text(order), rank);
  }
  return resolved;
}

std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return value <= 0 ? 0 : (value - 1) / divisor + 1;
}

LazyTensor regrouped(const LazyTensor& tensor, std::int64_t axis, std::int64_t groups,
                     bool interleaves) {
  const std::size_t at = resolve_axis(tensor, axis);
  const std::int64_t extent = tensor.shape[at];
  if (groups < 1 || extent % groups != 0 || extent / groups % 2 != 0) {
    fail(ErrorKind::mismatch, "axis {} of {} does not fall into {} groups of two halves", axis,
         shape_text(tensor.shape), groups);
  }
  return regroup(tensor, axis, {groups, interleaves ? 2 : -1, interleaves ? -1 : 2, 1});
}

}  // namespace

LazyTensor flattened(const LazyTensor& tensor, Dims shape) {
  return derived_tensor(tensor.dtype, std::move(shape),
                        {"flatten", {std::make_shared<LazyTensor>(tensor)}});
}

std::size_t resolve_axis(const LazyTensor& tensor, std::int64_t axis) {
  expect_readable(tensor);
  const auto rank = static_cast<std::int64_t>(tensor.shape.size());
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::mismatch, "the shape {} has no axis {}", shape_text(tensor.shape), axis);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

LazyTensor permute(const LazyTensor& tensor, Extents order) {
  expect_readable(tensor);
  const Shape axes = resolved_order(order, tensor.shape.size());
  LazyTensor result = tensor;
  result.pytorch_strides = nullptr;
  result.shape = reordered(tensor.shape, axes);
  for (Piece& piece : result.pieces) {
    piece.strides = reordered(piece.strides, axes);
    if (piece.box)
      *piece.box = {reordered(piece.box->origin, axes), reordered(piece.box->extents, axes)};
  }
  return result;
}

LazyTensor transpose(const LazyTensor& tensor, std::int64_t axis0, std::int64_t axis1) {
  Shape order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t first = resolve_axis(tensor, axis0);
  const std::size_t second = resolve_axis(tensor, axis1);
  std::swap(order[first], order[second]);
  return permute(tensor, order);
}

Shape inverse_order(Extents order) {
  const Shape axes = resolved_order(order, order.size());
  Shape inverse(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<std::int64_t>(i);
  return inverse;
}

LazyTensor slice(const LazyTensor& tensor, std::int64_t axis, std::int64_t begin, std::int64_t end,
                 std::int64_t step) {
  const std::size_t at = resolve_axis(tensor, axis);
  const std::int64_t extent = tensor.shape[at];
  const std::int64_t first = begin < 0 ? begin + extent : begin;
  const std::int64_t last = end < 0 ? end + extent : end;
  if (first < 0 || first > last || last > extent || step < 1) {
    fail(ErrorKind::mismatch, "axis {} of {} has no slice {}:{}:{}", axis, shape_text(tensor.shape),
         begin, end, step);
  }
  LazyTensor result{
      .dtype = tensor.dtype, .shape = tensor.shape, .expansion_limit = tensor.expansion_limit};
  result.shape[at] = divide_up(last - first, step);
  for (Piece piece : tensor.pieces) {
    // The result's indices [low, high) fall into this piece.
    const std::int64_t origin = piece.start(at);
    const std::int64_t low = divide_up(origin - first, step);
    const std::int64_t high =
        std::min(result.shape[at], divide_up(origin + tensor.extents_of(piece)[at] - first, step));
    if (low >= high) continue;
    piece.offset += static_cast<std::uint64_t>((first + low * step - origin) * piece.strides[at]) *
                    element_size(piece.dtype);
    piece.strides[at] = high - low > 1 ? piece.strides[at] * step : 0;
    if (piece.box) {
      piece.box->origin[at] = low;
      piece.box->extents[at] = high - low;
    }
    result.pieces.push_back(std::move(piece));
  }
  return result;
}

LazyTensor box_of(LazyTensor tensor, Extents origin, Extents extents) {
  for (std::int64_t axis = 0; axis < std::ssize(extents); ++axis) {
    if (extents[axis] < tensor.shape[axis])
      tensor = slice(tensor, axis, origin[axis], origin[axis] + extents[axis]);
  }
  return tensor;
}

LazyTensor chunk_of(const LazyTensor& tensor, std::int64_t axis, std::int64_t index,
                    std::int64_t count) {
  const std::int64_t extent = tensor.shape[resolve_axis(tensor, axis)];
  const std::int64_t size = divide_up(extent, count);
  const std::int64_t begin = size > 0 && index <= extent / size ? size * index : extent;
  return slice(tensor, axis, begin, begin + std::min(size, extent - begin));
}

LazyTensor reshape(const LazyTensor& tensor, Dims shape) {
  expect_readable(tensor);
  const Dims asked = shape;
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    const std::int64_t rest = checked_numel(shape).value_or(0);
    *free = rest > 0 ? tensor.numel() / rest : -1;
  }
  if (checked_numel(shape) != tensor.numel() || shape.size() > kMaxRank) {
    fail(ErrorKind::mismatch, "{} cannot be reshaped to {}", shape_text(tensor.shape),
         shape_text(asked));
  }
  if (shape != tensor.shape && !tensor.is_one_run()) {
    if (std::optional<LazyTensor> blocks = reshaped_blocks(tensor, shape))
      return *std::move(blocks);
    if (std::ranges::none_of(tensor.pieces, &Piece::is_unrounded))
      return flattened(tensor, std::move(shape));
    const LazyTensor wide = cast(tensor, working_type(tensor.dtype));
    return rounded_by_default(flattened(wide, std::move(shape)), tensor.dtype);
  }
  LazyTensor result = tensor;
  result.pytorch_strides = nullptr;
  if (shape == tensor.shape) return result;
  Piece& piece = result.pieces[0];
  piece.strides = row_major_strides(shape);
  piece.box = nullptr;
  result.shape = std::move(shape);
  return result;
}

LazyTensor broadcast(const LazyTensor& tensor, const Dims& shape) {
  expect_readable(tensor);
  if (shape == tensor.shape) return tensor;
  const auto fits = [](std::int64_t own, std::int64_t wanted) { return own == 1 || own == wanted; };
  if (!std::ranges::equal(tensor.shape, shape, fits) || checked_numel(shape).value_or(0) == 0) {
    fail(ErrorKind::mismatch, "{} cannot be repeated to {}", shape_text(tensor.shape),
         shape_text(shape));
  }
  LazyTensor result = flattened(tensor, tensor.shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.shape[axis] == 1) result.pieces[0].strides[axis] = 0;
  }
  result.shape = shape;
  return result;
}

LazyTensor regroup(const LazyTensor& tensor, std::int64_t axis, const Shape& parts) {
  const auto at = static_cast<std::ptrdiff_t>(resolve_axis(tensor, axis));
  Shape parted = tensor.shape;
  parted.insert(parted.erase(parted.begin() + at), parts.begin(), parts.end());
  return reshape(transpose(reshape(tensor, parted), at + 1, at + 2), tensor.shape);
}

LazyTensor interleave(const LazyTensor& tensor, std::int64_t axis, std::int64_t groups) {
  return regrouped(tensor, axis, groups, true);
}

LazyTensor deinterleave(const LazyTensor& tensor, std::int64_t axis, std::int64_t groups) {
  return regrouped(tensor, axis, groups, false);
}

LazyTensor stack(std::span<const TensorPtr> parts, std::int64_t axis) {
  const Dims& each = parts.front()->shape;
  Shape shape = each;
  shape.push_back(1);
  const std::size_t at = resolve_axis({.shape = shape}, axis);
  std::rotate(shape.begin() + static_cast<std::ptrdiff_t>(at), shape.end() - 1, shape.end());
  std::vector<TensorPtr> layers;
  for (const TensorPtr& part : parts) {
    if (part->shape != each)
      fail(ErrorKind::mismatch, "{} and {} cannot be stacked", shape_text(each),
           shape_text(part->shape));
    layers.push_back(shared(reshape(*part, shape)));
  }
  return concatenate(layers, axis);
}

LazyTensor select_index(const LazyTensor& tensor, std::int64_t axis, std::int64_t index) {
  const auto at = static_cast<std::ptrdiff_t>(resolve_axis(tensor, axis));
  const auto without_axis = [at](Shape values) {
    if (!values.empty()) values.erase(values.begin() + at);
    return values;
  };
  LazyTensor result = slice(tensor, axis, index, index + 1);
  result.shape = without_axis(result.shape);
  for (Piece& piece : result.pieces) {
    piece.strides = without_axis(piece.strides);
    if (result.pieces.size() == 1) piece.box = nullptr;
    if (piece.box) *piece.box = {without_axis(piece.box->origin), without_axis(piece.box->extents)};
  }
  return result;
}

LazyTensor concatenate(std::span<const TensorPtr> parts, std::int64_t axis) {
  const LazyTensor& first = *parts.front();
  const std::size_t at = resolve_axis(first, axis);
  LazyTensor result{
      .dtype = first.dtype, .shape = first.shape, .expansion_limit = first.expansion_limit};
  Shape origin(first.shape.size());
  for (const TensorPtr& part : parts) {
    expect_readable(*part);
    Shape aligned = part->shape;
    if (aligned.size() > at) aligned[at] = first.shape[at];
    if (aligned != first.shape || part->dtype != first.dtype) {
      fail(ErrorKind::mismatch, "{} {} and {} {} cannot be joined along axis {}",
           to_string(first.dtype), shape_text(first.shape), to_string(part->dtype),
           shape_text(part->shape), axis);
    }
    place(result, *part, origin);
    origin[at] += part->shape[at];
    result.shape[at] = origin[at];
    if (!checked_numel(result.shape)) fail(ErrorKind::limit, "the joined tensor is too large");
  }
  return result;
}

void place(LazyTensor& whole, const LazyTensor& part, Extents origin) {
  for (Piece piece : part.pieces) {
    if (!piece.box && !origin.empty()) piece.box = Piece::Box{Shape(origin.size()), part.shape};
    for (std::size_t axis = 0; axis < origin.size(); ++axis)
      piece.box->origin[axis] += origin[axis];
    whole.pieces.push_back(std::move(piece));
  }
}

LazyTensor cast(const LazyTensor& tensor, DType dtype) {
  expect_readable(tensor);
  if (dtype == tensor.dtype) return tensor;
  if (!is_convertible(tensor.dtype, dtype)) {
    fail(ErrorKind::mismatch, "{} does not convert to {}", to_string(tensor.dtype),
         to_string(dtype));
  }
  // A piece has room for one rounding, so an earlier cast moves into a storage.
  const bool rounded = std::ranges::any_of(tensor.pieces, [&](const Piece& piece) {
    return piece.dtype != tensor.dtype && !piece.is_unrounded;
  });
  LazyTensor result = rounded ? flattened(tensor, tensor.shape) : tensor;
  for (Piece& piece : result.pieces) piece.is_unrounded = false;
  result.dtype = dtype;
  result.pytorch_strides = tensor.pytorch_strides;
  return result;
}

LazyTensor rounded_by_default(const LazyTensor& tensor, DType dtype) {
  LazyTensor result = cast(tensor, dtype);
  for (Piece& piece : result.pieces) piece.is_unrounded = true;
  return result;
}

}  // namespace statedict::detail
