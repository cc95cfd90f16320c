// Turns NumPy's arrays and scalars into values, for .npy files and pickles alike.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "tree/value.hpp"

namespace statedict::detail {

/// What a descriptor such as ">f4" or "<U12" says.
struct NumpyType {
  char kind = 'V';
  std::uint64_t size = 0;  ///< Of an element, in bytes.
  bool big_endian = false;
  std::optional<DType> dtype = {};  ///< Set for the kinds of number that a tensor can hold.

  [[nodiscard]] bool is_text() const { return kind == 'U' || kind == 'S'; }
};

/// Nullopt for records, dates and whatever else has more than an order, a kind and a size.
std::optional<NumpyType> parse_numpy_type(std::string_view descriptor);

/// The strides, in elements, of a contiguous array in C's or Fortran's order. Empty if the shape
/// overflows.
Shape numpy_strides(Shape shape, bool fortran_order);

/// One element, of a `type` that is text or has a dtype. `bytes` has its size.
Value numpy_scalar(const NumpyType& type, std::string_view bytes, Tree& tree);

/// The elements of an array as nested lists, or the only one of an array of rank 0.
Value nested_lists(Extents shape, Extents strides, Tree& tree,
                   const std::function<Value(std::int64_t index)>& element);

/// An array of text as nested lists. Throws `ErrorKind::corrupt` unless `bytes` has its size.
Value text_array(const NumpyType& type, Extents shape, Extents strides, std::string_view bytes,
                 Tree& tree);

}  // namespace statedict::detail
