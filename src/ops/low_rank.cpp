#include "ops/low_rank.hpp"

#include <fmt/core.h>

#include "ops/kernels/products.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

LazyTensor add_low_rank(const LazyTensor& weight, const LazyTensor& left, const LazyTensor& right,
                        double scale) {
  const DType dtype = working_type(weight.dtype);
  const auto kernel = [dtype, scale](KernelInputs& in, std::int64_t first, std::int64_t count,
                                     void* out) {
    const std::size_t size = element_size(dtype);
    const auto rank = static_cast<std::size_t>(in[2].shape[0]);
    const auto columns = static_cast<std::size_t>(in[2].shape[1]);
    in.read_into(0, first, count, dtype, out);
    if (rank == 0) return;
    const auto factor = [&](std::size_t input) {
      return static_cast<const std::byte*>(in.read(input, 0, in[input].numel(), dtype));
    };
    const std::byte* const lefts = factor(1);
    const std::byte* const rights = factor(2);
    // The rest of a row, then whole rows, and then the start of one.
    const auto total = static_cast<std::size_t>(count);
    for (std::size_t done = 0; done < total;) {
      const std::size_t row = (first + done) / columns;
      const std::size_t column = (first + done) % columns;
      const std::size_t width = std::min(columns - column, total - done);
      const std::size_t rows = width == columns ? (total - done) / columns : 1;
      add_product({static_cast<std::byte*>(out) + done * size, lefts + row * rank * size,
                   rights + column * size, rows, width, rank, columns, scale},
                  dtype);
      done += rows * width;
    }
  };
  return derived_tensor(
      dtype, weight.shape,
      {fmt::format("low rank {}", scale),
       {shared(cast(weight, dtype)), computed_once(left, dtype), computed_once(right, dtype)},
       kernel});
}

}  // namespace statedict::detail
