// Decodes GGUF's blocks, vectorized for the CPU that runs it.
#pragma once

#include <cstdint>

#include "tensor/blocks.hpp"

namespace statedict::detail {

/// `blocks` needs no alignment.
void decode_blocks(const BlockType& type, const std::uint8_t* blocks, std::int64_t count,
                   float* out);

}  // namespace statedict::detail
