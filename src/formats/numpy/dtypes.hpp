// The descriptors that NumPy gives to dtypes.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// Each is a byte order (little-endian, or none), a kind and a size.
inline constexpr auto kNumpyDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"|b1", DType::bool_},
    {"|u1", DType::uint8},
    {"|i1", DType::int8},
    {"<u2", DType::uint16},
    {"<i2", DType::int16},
    {"<u4", DType::uint32},
    {"<i4", DType::int32},
    {"<u8", DType::uint64},
    {"<i8", DType::int64},
    {"<f2", DType::float16},
    {"<f4", DType::float32},
    {"<f8", DType::float64},
    {"<c8", DType::complex64},
    {"<c16", DType::complex128},
});

/// Such as "<f4"; none for a dtype that NumPy lacks.
constexpr std::optional<std::string_view> numpy_descriptor(DType dtype) {
  for (const auto& [descriptor, known] : kNumpyDTypes) {
    if (known == dtype) return descriptor;
  }
  return std::nullopt;
}

/// `code` is a descriptor without its byte order, such as "f4".
constexpr std::optional<DType> parse_numpy_dtype(std::string_view code) {
  for (const auto& [descriptor, dtype] : kNumpyDTypes) {
    if (descriptor.substr(1) == code) return dtype;
  }
  return std::nullopt;
}

}  // namespace statedict::detail
