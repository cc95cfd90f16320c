// The geometry of a strided copy. It knows nothing of storages or dtypes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/shape.hpp"

namespace statedict::detail {

/// One axis of a copy, with its strides in the source and the destination, in elements.
struct Axis {
  std::int64_t extent;
  std::int64_t from;
  std::int64_t to;

  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;

/// Drops axes of extent 1, orders the rest by falling source stride, and joins those that continue
/// each other on both sides. A contiguous copy ends up with one axis or none.
void simplify(Axes& axes);

/// Whether simplified axes are one run of elements on both sides.
inline bool is_run(std::span<const Axis> axes) {
  return axes.empty() || (axes.size() == 1 && axes[0].from == 1 && axes[0].to == 1);
}

std::int64_t element_count(std::span<const Axis> axes);
/// Source elements from the first to the last that the copy touches, both included.
std::int64_t source_span(std::span<const Axis> axes);

/// Copies between two blocks of host memory, which need no alignment.
void copy_strided(Axes axes, const std::byte* from, std::byte* to, std::size_t element_bytes);

/// Cuts the row-major elements [first, first + count) of `shape` into boxes, in order.
void for_each_box(Extents shape, std::int64_t first, std::int64_t count,
                  const std::function<void(Extents origin, Extents extents)>& visit);

}  // namespace statedict::detail
