#include "transfer/tiles.hpp"

#include <cmath>

namespace statedict::detail {
namespace {

// A shorter read of a file costs more in its system call than in its bytes.
constexpr double kShortestRead = 4096;
// Writing a run costs a file system far more than reading it, so tiles are longer in row-major
// order.
constexpr double kCostOfWriting = 8;

// One order of a tensor's elements: a storage's, or the row-major one.
struct Order {
  Extents extents;
  Extents strides;
  double worth;  // Of a step of one element, in bytes read.

  // The innermost axis that a box of that size does not cover, or -1.
  [[nodiscard]] std::int64_t open_axis(Extents box) const {
    std::int64_t found = -1;
    for (std::int64_t axis = 0; axis < std::ssize(box); ++axis) {
      if (strides[axis] == 0 || box[axis] >= extents[axis]) continue;
      if (found < 0 || strides[axis] < strides[found]) found = axis;
    }
    return found;
  }

  // How far the box reaches in this order before it has to jump.
  [[nodiscard]] double run(Extents box) const {
    const std::int64_t axis = open_axis(box);
    if (axis < 0) return HUGE_VAL;
    return static_cast<double>(box[axis]) * static_cast<double>(strides[axis]) * worth;
  }
};

Order order_of(const LazyTensor& tensor, const Piece& piece) {
  // Memory needs no system call, so a cache line of it is as good as a file's shortest read.
  const double ease = piece.storage->address() != nullptr ? kShortestRead / kCacheLine : 1;
  return {tensor.extents_of(piece), piece.strides,
          ease * static_cast<double>(element_size(piece.dtype))};
}

std::int64_t tiles_along(std::int64_t extent, std::int64_t tile) { return (extent - 1) / tile + 1; }

}  // namespace

bool is_scattered(const LazyTensor& tensor, std::size_t chunk_bytes) {
  if (tensor.nbytes() <= chunk_bytes || tensor.is_one_run()) return false;
  Dims chunk(tensor.shape.size());
  auto room = static_cast<std::int64_t>(chunk_bytes / element_size(tensor.dtype));
  for (std::size_t axis = chunk.size(); axis-- > 0;) {
    chunk[axis] = std::clamp<std::int64_t>(room, 1, tensor.shape[axis]);
    room /= tensor.shape[axis];
  }
  const Dims row_major = row_major_strides(tensor.shape);
  return std::ranges::any_of(tensor.pieces, [&](const Piece& piece) {
    if (has_order_of(tensor, piece, row_major)) return false;
    return order_of(tensor, piece).run(chunk) < kShortestRead;
  });
}

bool has_order_of(const LazyTensor& tensor, const Piece& piece, Extents strides) {
  const Extents extents = tensor.extents_of(piece);
  std::int64_t outer = std::numeric_limits<std::int64_t>::max();
  for (const std::int64_t axis : memory_order(strides)) {
    if (extents[axis] == 1 || piece.strides[axis] == 0) continue;
    if (piece.strides[axis] > std::exchange(outer, piece.strides[axis])) return false;
  }
  return true;
}

Tiling::Tiling(std::span<const TensorPtr> tensors, std::int64_t most)
    : shape_(tensors[0]->shape), extents_(shape_.size(), 1) {
  const Dims row_major = row_major_strides(shape_);
  std::vector<Order> orders = {
      {shape_, row_major, static_cast<double>(element_size(tensors[0]->dtype)) / kCostOfWriting}};
  for (const TensorPtr& tensor : tensors) {
    for (const Piece& piece : tensor->pieces) orders.push_back(order_of(*tensor, piece));
  }
  // The order that has the shortest runs doubles them, until the tile is full.
  while (true) {
    const Order& neediest = *std::ranges::min_element(
        orders, {}, [&](const Order& order) { return order.run(extents_); });
    const std::int64_t axis = neediest.open_axis(extents_);
    if (axis < 0) return;
    const std::int64_t room = most / (numel(extents_) / extents_[axis]);
    const std::int64_t extent = std::min({2 * extents_[axis], shape_[axis], room});
    if (extent == std::exchange(extents_[axis], extent)) return;
  }
}

std::int64_t Tiling::count() const {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis)
    count *= tiles_along(shape_[axis], extents_[axis]);
  return count;
}

Tiling::Tile Tiling::tile(std::int64_t index) const {
  Tile tile{extents_, extents_};
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    const std::int64_t along = tiles_along(shape_[axis], extents_[axis]);
    tile.origin[axis] = index % along * extents_[axis];
    tile.extents[axis] = std::min(extents_[axis], shape_[axis] - tile.origin[axis]);
    index /= along;
  }
  return tile;
}

void Tiling::for_each_run(const Tile& tile, std::int64_t most,
                          const std::function<void(std::int64_t first, std::int64_t position,
                                                   std::int64_t count)>& visit) const {
  // A run goes through the innermost axes, as far as the first that the tile does not cover.
  std::int64_t length = 1;
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    length *= tile.extents[axis];
    if (tile.extents[axis] != shape_[axis]) break;
  }
  const Dims strides = row_major_strides(shape_);
  const std::int64_t total = numel(tile.extents);
  for (std::int64_t position = 0; position < total; position += length) {
    std::int64_t first = 0;
    std::int64_t rest = position;
    for (std::size_t axis = shape_.size(); axis-- > 0; rest /= tile.extents[axis]) {
      first += (tile.origin[axis] + rest % tile.extents[axis]) * strides[axis];
    }
    for (std::int64_t done = 0; done < length; done += most) {
      visit(first + done, position + done, std::min(most, length - done));
    }
  }
}

}  // namespace statedict::detail
