#include "transfer/box.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "transfer/kernels.hpp"

namespace statedict::detail {
namespace {

// Calls `use` with the size of an element as a constant.
template <class Use>
void with_size(std::size_t size, const Use& use) {
  switch (size) {
    case 1:
      return use(std::integral_constant<std::size_t, 1>());
    case 2:
      return use(std::integral_constant<std::size_t, 2>());
    case 4:
      return use(std::integral_constant<std::size_t, 4>());
    case 8:
      return use(std::integral_constant<std::size_t, 8>());
    default:
      return use(std::integral_constant<std::size_t, 16>());
  }
}

void copy_axis(const Axis& axis, const std::byte* from, std::byte* to, std::size_t size) {
  if (axis.from == 1 && axis.to == 1) {
    std::memcpy(to, from, axis.extent * size);
    return;
  }
  with_size(size, [=](auto bytes) {
    for (std::int64_t i = 0; i < axis.extent; ++i) {
      std::memcpy(to + i * axis.to * bytes, from + i * axis.from * bytes, bytes);
    }
  });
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

// A few elements that are neighbours on both sides move as one wider element.
void widen_elements(Axes& axes, std::size_t& size) {
  constexpr std::size_t kWidest = 16;
  const Axis run = axes.back();
  const std::size_t bytes = run.extent * size;
  const auto is_aligned = [&](const Axis& axis) {
    return axis.from % run.extent == 0 && axis.to % run.extent == 0;
  };
  if (axes.size() < 2 || !is_run({&run, 1}) || bytes > kWidest || !std::has_single_bit(bytes) ||
      !std::all_of(axes.begin(), axes.end() - 1, is_aligned)) {
    return;
  }
  axes.pop_back();
  for (Axis& axis : axes) axis = {axis.extent, axis.from / run.extent, axis.to / run.extent};
  size = bytes;
}

// Where the innermost axes are all short, looping over them costs far more than their elements do.
// So the offsets within a block of them are listed once, and the list serves every block.
class OffsetList {
 public:
  // Takes the short axes that are innermost on either side out of `axes`.
  explicit OffsetList(Axes& axes) {
    constexpr std::int64_t kMostElements = 2048;
    for (bool by_source = true, took = true; !axes.empty(); by_source = !by_source) {
      const auto next = std::ranges::min_element(axes, {}, by_source ? &Axis::from : &Axis::to);
      const bool fits = next->extent * std::ssize(offsets_) <= kMostElements;
      if (!std::exchange(took, fits) && !fits) break;
      if (!fits) continue;
      const std::size_t known = offsets_.size();
      for (std::int64_t step = 1; step < next->extent; ++step) {
        for (std::size_t i = 0; i < known; ++i) {
          offsets_.emplace_back(offsets_[i].first + step * next->from,
                                offsets_[i].second + step * next->to);
        }
      }
      axes.erase(next);
    }
    std::ranges::sort(offsets_, {}, &Offsets::second);
  }

  template <std::size_t Bytes>
  void copy(std::span<const Axis> outer, const std::byte* from, std::byte* to) const {
    if (outer.empty()) {
      for (const auto& [source, place] : offsets_)
        std::memcpy(to + place * Bytes, from + source * Bytes, Bytes);
      return;
    }
    for (std::int64_t i = 0; i < outer[0].extent; ++i) {
      copy<Bytes>(outer.subspan(1), from + i * outer[0].from * Bytes, to + i * outer[0].to * Bytes);
    }
  }

 private:
  using Offsets = std::pair<std::int64_t, std::int64_t>;
  std::vector<Offsets> offsets_ = {{0, 0}};
};

bool has_only_short_loops(std::span<const Axis> axes) {
  constexpr std::int64_t kShortLoop = 128;
  constexpr std::int64_t kWorthAList = 1 << 15;
  return axes.size() > 2 && element_count(axes.last(2)) <= kShortLoop &&
         element_count(axes) >= kWorthAList;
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
  widen_elements(axes, element_bytes);
  // The destination's innermost axis goes next to the source's, where the two form a transpose.
  const auto inner = std::ranges::find(axes, 1, &Axis::to);
  if (inner < axes.end() - 1) std::rotate(inner, inner + 1, axes.end() - 1);
  if (!has_only_short_loops(axes)) return copy_nested(axes, from, to, element_bytes);
  const OffsetList block(axes);
  with_size(element_bytes, [&](auto size) { block.copy<size>(axes, from, to); });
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
