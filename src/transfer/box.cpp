#include "transfer/box.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "transfer/kernels.hpp"

namespace statedict::detail {
namespace {

template <std::size_t Bytes>
void copy_each(const Axis& axis, const std::byte* from, std::byte* to) {
  for (std::int64_t i = 0; i < axis.extent; ++i) {
    std::memcpy(to + i * axis.to * Bytes, from + i * axis.from * Bytes, Bytes);
  }
}

void copy_axis(const Axis& axis, const std::byte* from, std::byte* to, std::size_t size) {
  if (axis.from == 1 && axis.to == 1) {
    std::memcpy(to, from, axis.extent * size);
    return;
  }
  switch (size) {
    case 1:
      return copy_each<1>(axis, from, to);
    case 2:
      return copy_each<2>(axis, from, to);
    case 4:
      return copy_each<4>(axis, from, to);
    case 8:
      return copy_each<8>(axis, from, to);
    default:
      return copy_each<16>(axis, from, to);
  }
}

void copy_nested(std::span<const Axis> axes, const std::byte* from, std::byte* to,
                 std::size_t size) {
  const Axis& outer = axes[0];
  if (axes.size() == 1) return copy_axis(outer, from, to, size);
  if (axes.size() == 2 && outer.to == 1 && axes[1].from == 1) {
    return transpose_block(from, outer.from, to, axes[1].to, outer.extent, axes[1].extent, size);
  }
  for (std::int64_t i = 0; i < outer.extent; ++i) {
    copy_nested(axes.subspan(1), from + i * outer.from * size, to + i * outer.to * size, size);
  }
}

}  // namespace

void simplify(Axes& axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  // Axes that repeat their values go outermost, so that the inner ones still form runs.
  const auto rank = [](const Axis& axis) { return static_cast<std::uint64_t>(axis.from) - 1; };
  std::ranges::sort(axes, [&](const Axis& a, const Axis& b) {
    return a.from != b.from ? rank(a) > rank(b) : a.to > b.to;
  });
  std::size_t kept = 0;
  for (const Axis& axis : axes) {
    Axis* const outer = kept > 0 ? &axes[kept - 1] : nullptr;
    if (outer != nullptr && outer->from == axis.from * axis.extent &&
        outer->to == axis.to * axis.extent) {
      *outer = {outer->extent * axis.extent, axis.from, axis.to};
    } else {
      axes[kept++] = axis;
    }
  }
  axes.resize(kept);
}

std::int64_t element_count(std::span<const Axis> axes) {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

std::int64_t source_span(std::span<const Axis> axes) {
  std::int64_t span = 1;
  for (const Axis& axis : axes) span += (axis.extent - 1) * axis.from;
  return span;
}

void copy_strided(Axes axes, const std::byte* from, std::byte* to, std::size_t element_bytes) {
  simplify(axes);
  if (axes.empty()) axes.push_back({1, 1, 1});
  // The destination's innermost axis goes next to the source's, where the two form a transpose.
  const auto inner = std::ranges::find(axes, 1, &Axis::to);
  if (inner < axes.end() - 1) std::rotate(inner, inner + 1, axes.end() - 1);
  copy_nested(axes, from, to, element_bytes);
}

void for_each_box(Extents shape, std::int64_t first, std::int64_t count,
                  const std::function<void(Extents origin, Extents extents)>& visit) {
  const Dims strides = row_major_strides(shape);
  Shape origin(shape.size());
  Shape extents(shape.size());
  while (count > 0) {
    // The box runs along the outermost axis on whose boundary it starts and of which a step fits.
    std::int64_t taken = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      origin[axis] = first / strides[axis] % shape[axis];
      if (taken > 0) {
        extents[axis] = shape[axis];
      } else if (first % strides[axis] == 0 && count >= strides[axis]) {
        extents[axis] = std::min(shape[axis] - origin[axis], count / strides[axis]);
        taken = extents[axis] * strides[axis];
      } else {
        extents[axis] = 1;
      }
    }
    visit(origin, extents);
    taken = std::max<std::int64_t>(taken, 1);  // A scalar has no axis.
    first += taken;
    count -= taken;
  }
}

}  // namespace statedict::detail
