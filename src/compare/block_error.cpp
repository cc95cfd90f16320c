#include "compare/block_error.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {

std::optional<BlockError> BlockError::of(const LazyTensor& actual, const LazyTensor& expected,
                                         bool is_actual, bool is_weighted) {
  const BlockType* const type = block_form(is_actual ? actual : expected).type;
  if (type == nullptr || actual.shape != expected.shape || actual.shape.empty() ||
      !is_floating(actual.dtype) || !is_floating(expected.dtype))
    return std::nullopt;
  return BlockError{type, is_actual, is_weighted};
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
  // Rounding errs by half a step at most, and by 0.29 of one as a rule. Another row, or zeros, err
  // by more than the last share.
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
    std::int64_t coarse = 0;  // The elements of the runs that err too much.
    for (std::int64_t at = row; at < row_end;) {
      const std::int64_t block_end = std::min(end_of(at, type->values), row_end);
      float widest = 0;
      for (std::int64_t i = at; i < block_end; ++i) widest = std::max(widest, std::abs(exact[i]));
      // A run's own scale is a small multiple of its block's.
      for (std::int64_t end = 0; at < block_end; at = end) {
        end = std::min(end_of(at, kRun), block_end);
        float largest = widest / 8;
        double own_error = 0;
        for (std::int64_t i = at; i < end; ++i) {
          largest = std::max(largest, std::abs(exact[i]));
          own_error += double{a[i] - e[i]} * (a[i] - e[i]);
          squares += double{exact[i]} * exact[i];
        }
        const double own_allowed =
            std::pow(kSteps * step() * largest + least_error(), 2) * static_cast<double>(end - at);
        error += own_error;
        allowed += own_allowed;
        if (own_error > own_allowed) coarse += end - at;
      }
    }
    const std::int64_t length = row_end - row;
    // An importance matrix gives up whole runs for one weight that matters more.
    const bool fits = error <= allowed || (is_weighted && 2 * coarse <= length);
    if (!fits ||
        !(error <= kMostShare * kMostShare * squares +
                       std::pow(least_error(), 2) * static_cast<double>(length)) ||
        std::isinf(error))
      misfits += length;
    row = row_end;
  }
  return misfits;
}

}  // namespace statedict::detail
