// GGUF's numbers for the types of tensors and of metadata, and the keys that the container uses.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "statedict/dtype.hpp"

namespace statedict::detail::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr std::uint32_t kDefaultAlignment = 32;
inline constexpr std::string_view kSplitKeys = "split.";
/// ComfyUI reshapes a tensor to fit the blocks, and keeps its shape under this and its name.
inline constexpr std::string_view kTrueShapeKeys = "comfy.gguf.orig_shape.";

/// The tensor types that have no blocks.
inline constexpr auto kPlainTypes = std::to_array<std::pair<std::uint32_t, DType>>({
    {0, DType::float32},
    {1, DType::float16},
    {24, DType::int8},
    {25, DType::int16},
    {26, DType::int32},
    {27, DType::int64},
    {28, DType::float64},
    {30, DType::bfloat16},
});

inline constexpr std::uint32_t kUint32 = 4;
inline constexpr std::uint32_t kString = 8;
inline constexpr std::uint32_t kArray = 9;

/// Nullopt for a type of metadata that is no number or bool.
constexpr std::optional<DType> number_type(std::uint32_t type) {
  using enum DType;
  constexpr auto kNumbers = std::to_array<std::optional<DType>>(
      {uint8, int8, uint16, int16, uint32, int32, float32, bool_, {}, {}, uint64, int64, float64});
  return type < kNumbers.size() ? kNumbers[type] : std::nullopt;
}

}  // namespace statedict::detail::gguf
