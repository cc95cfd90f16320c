#include "compare/block_error.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {

std::optional<BlockError> BlockError::of(const LazyTensor& actual, const LazyTensor& expected,
                                         bool is_actual) {
  const BlockType* const type = block_form(is_actual ? actual : expected).type;
  if (type == nullptr || actual.shape != expected.shape || actual.shape.empty() ||
      !is_floating(actual.dtype) || !is_floating(expected.dtype))
    return std::nullopt;
  return BlockError{type, is_actual};
}

// The scales take up the fraction of a bit.
double BlockError::step() const {
  const std::int64_t bits = std::min<std::int64_t>((8 * type->bytes - 16) / type->values, 8);
  return std::ldexp(1.0, 1 - static_cast<int>(bits));
}

std::uint64_t BlockError::count_misfits(const LazyTensor& actual, const Chunk& actual_chunk,
                                        const LazyTensor& expected,
                                        const Chunk& expected_chunk) const {
  // Rounding errs by half a step at most, and by 0.29 of one as a rule. An importance matrix gives
  // up more than that in some blocks, and a float16 scale is coarse for the smallest weights.
  constexpr double kSteps = 0.6;
  const double floor = 0x1p-24 / step() * (type->values > 32 ? 32 : 1);
  const std::int64_t count = actual_chunk.count;
  std::vector<float> a(count);
  std::vector<float> e(count);
  convert(actual_chunk.bytes.data(), actual.dtype, a.data(), DType::float32, count);
  convert(expected_chunk.bytes.data(), expected.dtype, e.data(), DType::float32, count);
  const std::vector<float>& exact = is_actual ? e : a;
  const std::int64_t first = actual_chunk.first;
  const auto end_of = [&](std::int64_t at, std::int64_t unit) {
    return std::min(count, at + unit - (first + at) % unit);
  };
  std::uint64_t misfits = 0;
  for (std::int64_t row = 0; row < count;) {
    const std::int64_t row_end = end_of(row, actual.shape.back());
    double error = 0;
    double allowed = 0;
    for (std::int64_t at = row; at < row_end;) {
      const std::int64_t end = std::min(end_of(at, type->values), row_end);
      float largest = 0;
      for (std::int64_t i = at; i < end; ++i) {
        largest = std::max(largest, std::abs(exact[i]));
        error += double{a[i] - e[i]} * (a[i] - e[i]);
      }
      allowed += std::pow(kSteps * step() * largest + floor, 2) * static_cast<double>(end - at);
      at = end;
    }
    if (!(error <= allowed) || std::isinf(error)) misfits += row_end - row;
    row = row_end;
  }
  return misfits;
}

}  // namespace statedict::detail
