// The inner loop of merging a LoRA.
#pragma once

#include <cstddef>

#include "statedict/dtype.hpp"

namespace statedict::detail {

/// A box of `out += scale * left * right`. All three are row-major, and of one dtype.
struct ProductBox {
  void* out;          ///< [rows, columns], with `stride` elements from row to row.
  const void* left;   ///< [rows, rank]
  const void* right;  ///< [rank, columns], with `stride` elements from row to row.
  std::size_t rows;
  std::size_t columns;
  std::size_t rank;
  std::size_t stride;
  double scale;
};

/// For float32 or float64. No element's value depends on how a matrix is cut into boxes.
void add_product(const ProductBox& box, DType dtype);

}  // namespace statedict::detail
