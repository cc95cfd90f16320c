// What the library needs to know of each dtype.
#pragma once

#include <cstddef>

#include "statedict/dtype.hpp"

namespace statedict::detail {

inline constexpr std::size_t kDTypeCount = static_cast<std::size_t>(DType::bits4x2) + 1;

/// `opaque` types are packed or untyped bits, which are only ever copied.
enum class Category { boolean, integer, floating, complex, opaque };

Category category(DType dtype);

/// The dtype that a name such as "torch.float32" stands for.
std::optional<DType> parse_torch_dtype(std::string_view name);
inline bool is_floating(DType dtype) { return category(dtype) == Category::floating; }
inline bool is_complex(DType dtype) { return category(dtype) == Category::complex; }
/// An integer type or bool.
inline bool is_integral(DType dtype) { return category(dtype) <= Category::integer; }

/// The type of a complex number's two parts; any other type is its own component.
DType component_type(DType dtype);

/// The type in which a kernel computes: narrow floats are widened to float32, and rounded once.
inline DType working_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::complex128) return dtype;
  return is_complex(dtype) ? DType::complex64 : DType::float32;
}

/// Whether float32 holds each value of a type exactly.
inline bool fits_float32(DType dtype) {
  return is_floating(dtype) ? dtype != DType::float64
                            : is_integral(dtype) && element_size(dtype) <= 2;
}

/// False where a conversion would drop an imaginary part or interpret opaque bits.
bool is_convertible(DType from, DType to);

/// Whether some value of `from` does not fit the integral type `to` exactly.
bool needs_range_check(DType from, DType to);

/// Whether some finite value of `from` is beyond the range of the floating or complex type `to`.
bool may_overflow(DType from, DType to);

}  // namespace statedict::detail
