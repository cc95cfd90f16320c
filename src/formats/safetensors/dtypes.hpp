// The names that safetensors gives to dtypes.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// The last extent of an "F4" tensor counts nibbles, and so is twice PyTorch's.
inline constexpr auto kSafetensorsDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"F32", DType::float32},
    {"BF16", DType::bfloat16},
    {"F16", DType::float16},
    {"F64", DType::float64},
    {"BOOL", DType::bool_},
    {"U8", DType::uint8},
    {"I8", DType::int8},
    {"U16", DType::uint16},
    {"I16", DType::int16},
    {"U32", DType::uint32},
    {"I32", DType::int32},
    {"U64", DType::uint64},
    {"I64", DType::int64},
    {"C64", DType::complex64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
    {"F8_E5M2", DType::float8_e5m2},
    {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
    {"F8_E8M0", DType::float8_e8m0fnu},
    {"F4", DType::float4_e2m1fn_x2},
});

constexpr std::optional<DType> parse_safetensors_dtype(std::string_view name) {
  for (const auto& [known, dtype] : kSafetensorsDTypes) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace statedict::detail
