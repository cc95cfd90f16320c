// Reads a tensor in row-major runs although its storage has another order. A row-major chunk of a
// tall transposed matrix takes a few bytes from each of its stored rows, so chunk after chunk would
// read all the storage again. A tile is a box that has long runs in both orders.
#pragma once

#include <functional>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// What a thread holds of one tile. In smaller ones, system calls outweigh the bytes.
inline constexpr std::size_t kTileBytes = std::size_t{24} << 20;

/// Whether row-major chunks of that size would take only short runs from a storage.
bool is_scattered(const LazyTensor& tensor, std::size_t chunk_bytes);

/// Whether a piece's elements lie in its storage in the order in which `strides` has them.
bool has_order_of(const LazyTensor& tensor, const Piece& piece, Extents strides);

class Tiling {
 public:
  struct Tile {
    Shape origin;
    Shape extents;
  };

  /// Tiles of at most `most` elements that suit all of `tensors`, which have one shape.
  Tiling(std::span<const TensorPtr> tensors, std::int64_t most);

  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] Tile tile(std::int64_t index) const;

  /// Cuts a tile into the runs of at most `most` elements that it has in the row-major tensor.
  /// `first` counts in the tensor, and `position` in the row-major tile.
  void for_each_run(const Tile& tile, std::int64_t most,
                    const std::function<void(std::int64_t first, std::int64_t position,
                                             std::int64_t count)>& visit) const;

 private:
  Shape shape_;
  Shape extents_;
};

}  // namespace statedict::detail
