// Encodes float32 values as GGUF's block types.
#pragma once

#include <cstdint>
#include <string_view>

namespace statedict::detail {

/// `importance` is null, or has a number in (0, 1] for each value. Throws `ErrorKind::range` for a
/// block whose scale is not finite as float16.
using BlockEncoder = void (*)(const float* values, const float* importance, std::int64_t blocks,
                              std::uint8_t* out);

/// Null for a type that we only decode. Without importance, the simple types get ggml's own bytes.
BlockEncoder block_encoder(std::string_view type, bool has_importance = false);

/// The encoders that search for their scales. Null for a type that has none.
BlockEncoder searching_encoder(std::string_view type);

/// Packs the 32 codes of a simple block, which have 4 or 5 bits.
void pack_simple_codes(const std::uint8_t* codes, int bits, std::uint8_t* out);

/// Throws that error unless a block could hold each value.
void expect_block_range(const float* values, std::int64_t count);
[[noreturn]] void fail_block_range();

}  // namespace statedict::detail
