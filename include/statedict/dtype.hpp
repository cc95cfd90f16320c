// Element types, spelled as in PyTorch, and the C++ types that hold them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <type_traits>

#include "statedict/detail/export.hpp"

namespace statedict {

/// Later releases may add types at the end.
enum class DType : std::uint8_t {
  bool_,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  // Packed or untyped bits: these are copied and never converted.
  float4_e2m1fn_x2,
  bits8,
  bits16,
  bits1x8,
  bits2x4,
  bits4x2,
};

/// PyTorch's name without `torch.`, such as "bfloat16". The text is static.
STATEDICT_API std::string_view to_string(DType dtype);
/// The inverse of `to_string`. It also knows PyTorch's aliases, such as "half".
STATEDICT_API std::optional<DType> parse_dtype(std::string_view name);
/// Bytes per element.
STATEDICT_API std::size_t element_size(DType dtype);
/// Prints what `to_string` gives.
STATEDICT_API std::ostream& operator<<(std::ostream& out, DType dtype);

/// The dtype of the C++ type `T`, as `value`. Specialize it for a half-precision type of your own.
template <class T>
struct DTypeOf {};

/// A C++ type that can be a tensor's element.
template <class T>
concept Element = requires {
  DTypeOf<std::remove_cv_t<T>>::value;
};

namespace detail {

template <DType D>
using DTypeConstant = std::integral_constant<DType, D>;

template <class T>
consteval DType arithmetic_dtype() {
  constexpr bool is_signed = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return DType::bool_;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  if (sizeof(T) == 1) return is_signed ? DType::int8 : DType::uint8;
  if (sizeof(T) == 2) return is_signed ? DType::int16 : DType::uint16;
  if (sizeof(T) == 4) return is_signed ? DType::int32 : DType::uint32;
  return is_signed ? DType::int64 : DType::uint64;
}

template <class T>
concept Arithmetic = (std::is_integral_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float> ||
                     std::is_same_v<T, double>;

// Recognizes std::complex by its members, because <complex> is slow to compile.
template <class T>
concept Complex = requires(const T& z) {
  requires std::is_floating_point_v<typename T::value_type>;
  requires sizeof(T) == 2 * sizeof(typename T::value_type) && sizeof(T) <= 16;
  z.real();
  z.imag();
};

template <Element T>
inline constexpr DType dtype_of = DTypeOf<std::remove_cv_t<T>>::value;

}  // namespace detail

template <detail::Arithmetic T>
struct DTypeOf<T> : detail::DTypeConstant<detail::arithmetic_dtype<T>()> {};
template <detail::Complex T>
struct DTypeOf<T> : detail::DTypeConstant<sizeof(T) == 8 ? DType::complex64 : DType::complex128> {};

}  // namespace statedict
