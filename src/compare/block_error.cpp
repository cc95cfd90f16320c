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

// A float16 scale is coarse for the smallest weights.
double BlockError::least_error() const { return 0x1p-24 / step() * (type->values > 32 ? 32 : 1); }

// Rounding shrinks a tensor by the square of its noise at most, and otherwise has no direction.
bool BlockError::is_scaled(const Sums& sums, std::int64_t count) const {
  const double cross = sums.ee + sums.de;
  const double exact = is_actual ? sums.ee : cross + sums.de + sums.dd;
  if (!(exact > std::pow(20 * least_error(), 2) * static_cast<double>(count))) return false;
  const double excess = cross / exact - 1;
  const double noise = std::sqrt(std::max(sums.dd / exact - excess * excess, 0.0));
  const double margin = 0.005 + noise * (0.25 + 4 / std::sqrt(static_cast<double>(count)));
  return excess > margin || excess < -margin - noise * noise;
}

std::uint64_t BlockError::count_misfits(const LazyTensor& actual, const Chunk& actual_chunk,
                                        const LazyTensor& expected,
                                        const Chunk& expected_chunk) const {
  // Rounding errs by half a step at most, and by 0.29 of one as a rule. An importance matrix gives
  // up more than that in some runs. Another row, or zeros, err by more than the last share.
  constexpr double kSteps = 0.6;
  constexpr std::int64_t kRun = 32;
  constexpr double kMostShare = 0.85;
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
    double squares = 0;
    for (std::int64_t at = row; at < row_end;) {
      const std::int64_t block_end = std::min(end_of(at, type->values), row_end);
      float widest = 0;
      for (std::int64_t i = at; i < block_end; ++i) widest = std::max(widest, std::abs(exact[i]));
      // A run's own scale is a small multiple of its block's.
      for (std::int64_t end = 0; at < block_end; at = end) {
        end = std::min(end_of(at, kRun), block_end);
        float largest = widest / 8;
        for (std::int64_t i = at; i < end; ++i) {
          largest = std::max(largest, std::abs(exact[i]));
          error += double{a[i] - e[i]} * (a[i] - e[i]);
          squares += double{exact[i]} * exact[i];
        }
        allowed += std::pow(kSteps * step() * largest, 2) * static_cast<double>(end - at);
      }
    }
    allowed = std::min(allowed, kMostShare * kMostShare * squares) +
              std::pow(least_error(), 2) * static_cast<double>(row_end - row);
    if (!(error <= allowed) || std::isinf(error)) misfits += row_end - row;
    row = row_end;
  }
  return misfits;
}

}  // namespace statedict::detail
