// Rearranges lazy tensors without moving a byte. Axes may be negative, as in Python. A request that
// does not suit the tensor throws `ErrorKind::mismatch`, and an unreadable tensor its failure.
#pragma once

#include <cstdint>
#include <span>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// Axis `i` of the result is axis `order[i]` of `tensor`.
LazyTensor permute(const LazyTensor& tensor, Extents order);
LazyTensor transpose(const LazyTensor& tensor, std::int64_t axis0, std::int64_t axis1);
/// The order that undoes `order`.
Shape inverse_order(Extents order);

/// Keeps [begin, end) of `axis`, every `step`th. Negative bounds count from the end.
LazyTensor slice(const LazyTensor& tensor, std::int64_t axis, std::int64_t begin, std::int64_t end,
                 std::int64_t step = 1);
/// The box that starts at `origin`, and lies within the tensor.
LazyTensor box_of(LazyTensor tensor, Extents origin, Extents extents);
/// Part `index` of `count`, as `torch.chunk` cuts them: the last ones may be short or empty.
LazyTensor chunk_of(const LazyTensor& tensor, std::int64_t axis, std::int64_t index,
                    std::int64_t count);
/// One extent may be -1.
LazyTensor reshape(const LazyTensor& tensor, Dims shape);
/// Repeats each axis of extent 1 as often as `shape`, which has the same rank, says.
LazyTensor broadcast(const LazyTensor& tensor, const Dims& shape);
/// Views `axis` as four `parts`, of which one may be -1, and swaps the middle two.
LazyTensor regroup(const LazyTensor& tensor, std::int64_t axis, const Shape& parts);
/// Cuts `axis` into `groups`, and interleaves the two halves of each: 0 1 2 3 becomes 0 2 1 3.
LazyTensor interleave(const LazyTensor& tensor, std::int64_t axis, std::int64_t groups);
/// Undoes that.
LazyTensor deinterleave(const LazyTensor& tensor, std::int64_t axis, std::int64_t groups);
/// Joins tensors of one shape along a new `axis`.
LazyTensor stack(std::span<const TensorPtr> parts, std::int64_t axis);
/// The tensor at `index` of `axis`, without that axis.
LazyTensor select_index(const LazyTensor& tensor, std::int64_t axis, std::int64_t index);
LazyTensor concatenate(std::span<const TensorPtr> parts, std::int64_t axis);
/// Rounds the values to `dtype`, whatever they are converted to afterwards.
LazyTensor cast(const LazyTensor& tensor, DType dtype);
/// Gives a computed tensor the `dtype` of its source. If it is cast afterwards, as by a precision
/// or as the input of another kernel, only that cast counts, so that its values are rounded once.
LazyTensor rounded_by_default(const LazyTensor& tensor, DType dtype);

/// The same values in `shape`, as one row-major piece of a storage of their own dtype.
LazyTensor flattened(const LazyTensor& tensor, Dims shape);

/// Adds `part` as the box of `whole` that starts at `origin`. The caller has checked that it fits,
/// and sees to it that the boxes cover `whole` exactly once.
void place(LazyTensor& whole, const LazyTensor& part, Extents origin);

/// `axis` as an index into `tensor.shape`.
std::size_t resolve_axis(const LazyTensor& tensor, std::int64_t axis);

}  // namespace statedict::detail
