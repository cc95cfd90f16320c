// GGUF's block types, and tensors that are decoded from them or encoded into them.
#pragma once

#include <string>
#include <vector>

#include "tensor/blocks.hpp"

namespace statedict::detail {

/// Null for a type that is not known. A name may be in either case.
const BlockType* find_block_type(std::uint32_t id);
const BlockType* find_block_type(std::string_view name);

bool can_quantize_to(const BlockType& type);
/// "Q4_0, Q4_1, ...", for messages.
std::string quantizable_types_text();

/// The float32 tensor of `shape` whose blocks are the bytes of `blocks`, in order.
LazyTensor dequantize_blocks(BlockForm form, const LazyTensor& blocks, Dims shape);

/// The blocks of a big-endian file, as a little-endian one has them. The type has `halves`.
LazyTensor swap_halves(const BlockType& type, TensorPtr blocks);

/// How much each column's error counts, in (0, 1]: one row of these for each matrix of a tensor.
using Importance = std::shared_ptr<const std::vector<float>>;

/// The values that `tensor` has once it is encoded, with the blocks behind them. Throws
/// `ErrorKind::mismatch` unless it holds floats in rows of whole blocks.
LazyTensor quantize_blocks(const BlockType& type, const TensorPtr& tensor,
                           Importance importance = {});

}  // namespace statedict::detail
