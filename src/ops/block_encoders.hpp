// Encodes float32 values as GGUF's simple block types, to the bytes that ggml gives.
#pragma once

#include <cstdint>
#include <string_view>

namespace statedict::detail {

/// Throws `ErrorKind::range` for a block whose scale is not finite as float16.
using BlockEncoder = void (*)(const float* values, std::int64_t blocks, std::uint8_t* out);

/// Null for a type that we only decode.
BlockEncoder block_encoder(std::string_view type);

}  // namespace statedict::detail
