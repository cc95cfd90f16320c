// Tensors that are stored in GGUF's blocks. Such a tensor is derived from its blocks, and its
// values are float32, so everything that reads tensors reads these too. The blocks are found again
// through any view that keeps them whole.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// ops/block_types.cpp has the table of these.
struct BlockType {
  std::string_view name;
  std::uint32_t id;     ///< GGUF's number for it.
  std::int64_t values;  ///< In one block. Blocks run along the last axis.
  std::int64_t bytes;
  /// Where a block has float16 fields, if those are all that a big-endian file swaps.
  std::optional<std::span<const std::uint8_t>> halves;
};

/// What a derived storage says of its input, if that is blocks.
struct BlockForm {
  const BlockType* type = nullptr;
  bool was_asked_for = false;  ///< A transform made the blocks, so a save must keep them.
};

/// The form that all of the tensor is decoded from. Its type is null if there is none.
BlockForm block_form(const LazyTensor& tensor);

/// The tensor's blocks as uint8, with the bytes of a row along the last axis. Nullopt if it has
/// none, or if a view has cut or reordered them.
std::optional<LazyTensor> blocks_of(const LazyTensor& tensor);

/// The same values in `shape`, decoded from a row-major copy of the blocks. Nullopt unless it has
/// whole blocks.
std::optional<LazyTensor> reshaped_blocks(const LazyTensor& tensor, Dims shape);

/// The same values, as a tensor that has no blocks.
LazyTensor without_blocks(const LazyTensor& tensor);

/// Whether any of its values are decoded from blocks, whatever was done to them since.
bool comes_from_blocks(const LazyTensor& tensor);

/// The size of its blocks if it has any, and else of its values.
std::uint64_t stored_bytes(const LazyTensor& tensor);

}  // namespace statedict::detail
